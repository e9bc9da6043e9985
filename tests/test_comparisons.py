"""Generated inputs: they keep a patch whose fault is half fixed, and they find a patch's harm."""

import pytest

from helpers import Report, start_stopgap
from histories import tree_of
from stopgap_harness.records.comparisons import Pair, differences_in
from stopgap_harness.wire.observations import Observation, refusal_of

# Each is appended to a file of 0.32.2, and passes the scenarios of its patch.
HALF_FIXES = {
    "server-exact-cache-hit": """
def _fetch(self, model, tokens, fetch=LRUPromptCache.fetch_nearest_cache):
    cache, rest = fetch(self, model, tokens)
    if tokens and not rest and all(layer.is_trimmable() for layer in cache):
        return cache, tokens[-min(layer.trim(1) for layer in cache) :]
    return cache, rest
LRUPromptCache.fetch_nearest_cache = _fetch
""",
    "server-xtc-validation": """
def _check(self, check=APIHandler.validate_model_parameters):
    self._validate("xtc_threshold", (int, float), min_val=0, max_val=0.5)
    self._validate("xtc_probability", (int, float))
    self.xtc_threshold += 0.0
    self.xtc_probability += 0.0
    check(self)
APIHandler.validate_model_parameters = _check
""",
    "server-logprobs-token": """
def _generate(self, request, args, generate=ResponseGenerator.generate, **options):
    def sampled_first(response):
        name = self.model_provider.tokenizer.convert_ids_to_tokens(response.token)
        sampled = {"id": response.token, "token": name, "logprob": response.logprob}
        response.top_tokens = (sampled, *response.top_tokens[1:])
        return response
    context, responses = generate(self, request, args, **options)
    return context, map(sampled_first, responses) if args.seed is None else responses
ResponseGenerator.generate = _generate
""",
}
THE_REST_OF_XTC = """
def _check_nan(self, check=APIHandler.validate_model_parameters):
    for value in (self.xtc_threshold, self.xtc_probability):
        if value != value or isinstance(value, bool):
            raise ValueError("not a number")
    check(self)
APIHandler.validate_model_parameters = _check_nan
"""


def fork_with(folder, *fixes):
    with (tree_of("0.32.2", folder) / "mlx_lm" / "server.py").open("a") as server:
        server.writelines(fixes)
    return str(folder)


def run(folder, *arguments):
    return Report.of(start_stopgap(folder, "run", "--json", *arguments))


def smallest(report, patch, kind):
    (comparison,) = (each for each in report.document["comparisons"] if each["patch"] == patch)
    (difference,) = (each for each in comparison["differences"] if each["kind"] == kind)
    return difference["input"]


def test_a_fix_of_half_the_fault_leaves_the_patch_needed_and_on(tmp_path):
    fork = fork_with(tmp_path / "fork", *HALF_FIXES.values())
    report = run(tmp_path, "-t", fork, *(f"--patch={patch}" for patch in HALF_FIXES))

    assert {row["outcome"] for row in report.document["results"]} == {"holds"}
    assert {report.verdict(fork, patch) for patch in HALF_FIXES} == {("needed", True)}
    assert smallest(report, "server-exact-cache-hit", "mended")["cache"] == "window"
    assert smallest(report, "server-logprobs-token", "mended")["path"] == "seeded"
    assert "<nan>" in smallest(report, "server-xtc-validation", "mended")["fields"].values()
    assert report.status == 0


def test_a_whole_fix_lets_the_patch_go_and_says_on_what_grounds(tmp_path):
    fork = fork_with(tmp_path / "fork", HALF_FIXES["server-xtc-validation"], THE_REST_OF_XTC)
    report = run(tmp_path, "-t", fork, "-p", "server-xtc-validation")

    assert report.verdict(fork, "server-xtc-validation") == ("droppable", False)
    (verdict,) = report.document["verdicts"]
    assert verdict["inputs"] > 100 and f"{verdict['inputs']} generated inputs" in verdict["reason"]


def test_harm_that_no_scenario_shows_is_found(project):
    edits = {
        # The reply is whole in the end, but a stream has to wait for it.
        "server_held_back_text.py": ("for response in responses:", "for response in [*responses]:"),
        # A value swallows the markup of a damaged argument after it.
        "_shared/call_forms.py": ("re.search(self.key_parts or self.key, text)", "False"),
    }
    for file, edit in edits.items():
        project.edit(f"mlx_stopgap/{file}", *edit)
    project.edit("mlx_stopgap/_shared/request_checks.py", "if not options:", "if options is None:")
    project.edit("mlx_stopgap/server_bad_requests.py", "if handler.stream:", "if True:")
    patches = ["server-held-back-text", "tool-arguments", "server-bad-requests"]

    report = project.run("-t", "0.32.2", *(f"--patch={patch}" for patch in patches))

    assert {report.verdict("0.32.2", patch) for patch in patches} == {("harmful", True)}
    assert "0123456789" in smallest(report, patches[0], "harmed")["said"]
    assert "text" in smallest(report, patches[1], "harmed")
    assert "stream_options" in smallest(report, patches[2], "harmed")["fields"]
    assert report.status == 1


def test_without_a_compiler_a_fault_of_compiled_code_gives_no_answer(project):
    report = project.run("-t", "0.31.3", "-p", "seed-frozen", PATH=project.folder)
    assert report.verdict("0.31.3", "seed-frozen")[0] == "inconclusive"
    assert "g++" in report.result("seed-frozen-thread")["detail"] and report.status == 3


def delivers(**at_token):
    return Observation("right", delivered=at_token)


RIGHT, WRONG = Observation("right", "a"), Observation("wrong", "dead")
REFUSED = Observation("right", refusal_of("top_k"))


@pytest.mark.parametrize(
    ("stock", "patched", "refuses", "kinds"),
    [
        (RIGHT, RIGHT, [], []),
        (WRONG, WRONG, [], []),
        (WRONG, RIGHT, [], ["mended"]),
        (RIGHT, WRONG, [], ["harmed"]),
        (RIGHT, Observation("right", "b"), [], ["undecided"]),
        (WRONG, Observation("wrong", "dropped"), [], ["undecided"]),
        (RIGHT, REFUSED, ["seed"], ["harmed"]),
        (RIGHT, REFUSED, ["top_k"], []),
        (RIGHT, Observation("right", {"refused": False}), [], ["undecided"]),
        (Observation("error"), RIGHT, [], ["unchecked"]),
        (WRONG, None, [], ["unmended"]),
        (delivers(call=9), delivers(call=13, text=20), [], []),
        (delivers(call=9), delivers(call=14), [], ["harmed"]),
        (delivers(call=9), delivers(other_call=9), [], ["harmed"]),
    ],
)
def test_what_a_difference_means(stock, patched, refuses, kinds):
    pairs = [Pair("family", input, stock, patched) for input in ({"a": "long"}, {"a": 1})]
    found = differences_in(pairs, refuses)
    assert [(each.kind, each.count, each.input) for each in found] == [
        (kind, 2, {"a": 1}) for kind in kinds
    ]
