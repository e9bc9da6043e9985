"""Generated inputs: they keep a patch whose fault is half fixed, and they find a patch's harm."""

import os
from dataclasses import replace

import pytest

from forks import FIXES, fork_of
from helpers import Report, made_up_run, start_stopgap
from stopgap_harness.judging.assessment import assess
from stopgap_harness.records.comparisons import InputComparison, Pair
from stopgap_harness.targets.releases import PINNED
from stopgap_harness.wire.observations import Drawn, Observation, refusal_of


def run(folder, *arguments):
    return Report.of(start_stopgap(folder, "run", "--json", *arguments))


def smallest(report, patch, kind):
    (comparison,) = (each for each in report.document["comparisons"] if each["patch"] == patch)
    (difference,) = (each for each in comparison["differences"] if each["kind"] == kind)
    return difference["input"]


def can_share(one, other):
    # A copy of our patch wraps the server, so it would meet what another fix does there.
    are_alike = (one.FROM_OUR_PATCH is None) == (other.FROM_OUR_PATCH is None)
    return are_alike and one.RELEASE == other.RELEASE and one.PATCH != other.PATCH


def in_forks(names):
    """Fixes of different faults share a fork, which saves a start for each."""
    forks = []
    for name in names:
        fix = FIXES[name]
        fits = (fork for fork in forks if all(can_share(FIXES[other], fix) for other in fork))
        if not (fork := next(fits, None)):
            forks.append(fork := [])
        fork.append(name)
    return forks


def verdicts_on(folder, names):
    fork = fork_of(folder / "fork", *names)
    mlx = f"--with=mlx=={PINNED[FIXES[names[0]].RELEASE]}"
    report = run(folder, "-t", fork, mlx, *(f"--patch={FIXES[name].PATCH}" for name in names))
    rows = {row["patch"]: row for row in report.document["verdicts"]}
    return report, {name: rows[FIXES[name].PATCH] for name in names}


# The other fixes take a quarter of an hour: `./nox -s fixes` tries them all.
CHOSEN = [
    name
    for name in FIXES
    if os.environ.get("ALL_FIXES") or name.startswith("named_") or name == "whole_stop_match"
]


@pytest.mark.parametrize("names", in_forks(CHOSEN), ids="+".join)
def test_a_patch_stays_and_is_on_until_its_fault_is_wholly_fixed(tmp_path, names):
    report, rows = verdicts_on(tmp_path, names)

    found = {name: (row["verdict"], row["gate"]) for name, row in rows.items()}
    right = {n: ("droppable", False) if FIXES[n].IS_WHOLE else ("needed", True) for n in names}
    assert (found, report.status) == (right, 0)
    for row in (row for row in rows.values() if row["verdict"] == "droppable"):
        assert row["inputs"] > 100 and f"{row['inputs']} generated inputs" in row["reason"]
    if "named_limit_zero" in names:
        shrunk = smallest(report, "server-flag-limits", "mended")
        assert shrunk == {"flag": ["prompt-cache-bytes", 0], "path": "seeded"}


OWN_WORKLOAD = """
from mlx_lm.sample_utils import make_repetition_penalty

from stopgap_harness.kit import Workload, expect, inputs, scenario


def is_taken(given):
    try:
        return bool(make_repetition_penalty(given.penalty))
    except ValueError:
        return False


PENALTIES = Workload("penalties", {"penalty": [1.1, -1, 0]}, is_taken)


@PENALTIES.rule
def takes_only_positive_ones(given, is_taken):
    expect(is_taken, given.penalty > 0, "the penalty is taken")


@scenario("negative-penalty")
@inputs("penalties", "takes_only_positive_ones", {"penalty": -1})
def test_a_negative_penalty_is_refused(named):
    named.expect()
"""
OWN_PATCH = """
from mlx_lm import sample_utils

original = sample_utils.make_repetition_penalty
sample_utils.make_repetition_penalty = lambda penalty: original(penalty or -1)
"""


def test_a_project_can_add_a_workload(tmp_path):
    (tmp_path / "test_penalties.py").write_text(OWN_WORKLOAD)
    (tmp_path / "mine.py").write_text(OWN_PATCH)
    entry = 'id = "mine"\ninstall = "mine"\nscenarios = "negative-penalty"'
    settings = f'[tool.stopgap]\nscenarios = "test_penalties.py"\n[[tool.stopgap.patch]]\n{entry}'
    (tmp_path / "pyproject.toml").write_text(settings)

    report = run(tmp_path, "-t", "0.32.2", "-p", "mine", "--seed=7", "--examples=3")

    assert report.result("negative-penalty")["outcome"] == "holds"
    assert report.verdict("0.32.2", "mine")[0] == "needed"
    assert smallest(report, "mine", "mended") == {"penalty": 0}
    assert report.document["comparisons"][0]["seed"] == 7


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

    report = project.run("-t", "0.32.2", "--compare", *(f"--patch={patch}" for patch in patches))

    assert {report.verdict("0.32.2", patch) for patch in patches} == {("harmful", True)}
    assert "streamed" in smallest(report, patches[0], "harmed")["route"]
    assert "damage" in smallest(report, patches[1], "harmed")
    assert "stream_options" in smallest(report, patches[2], "harmed")["field"]
    assert report.status == 1


def test_a_fault_that_a_newly_served_request_meets_is_no_harm(project):
    # Stock refuses this history, and so never gets to the failure.
    named = '"history": "a refusal"'
    project.edit(
        "stopgap_scenarios/test_server_clients.py", named, f'{named}, "failure": "MemoryError"'
    )
    report = project.run("-t", "0.32.2", "-p", "server-client-requests", "--examples=1")
    assert report.verdict("0.32.2", "server-client-requests") == ("needed", True)


def test_without_a_compiler_a_fault_of_compiled_code_gives_no_answer(project):
    report = project.run("-t", "0.31.3", "-p", "seed-frozen", PATH=project.folder)
    assert report.verdict("0.31.3", "seed-frozen")[0] == "inconclusive"
    assert "g++" in report.result("seed-frozen-thread")["detail"] and report.status == 3


def delivers(**at_token):
    return Observation("right", delivered=at_token)


def breaks(*rules):
    return Observation("wrong", broken=dict.fromkeys(rules, "why"))


RIGHT, WRONG = Observation("right", "a"), breaks("lives")
REFUSED = Observation("right", refusal_of("top_k"))


@pytest.mark.parametrize(
    ("stock", "patched", "refuses", "kind"),
    [
        (RIGHT, RIGHT, [], None),
        (WRONG, WRONG, [], "spoiled"),
        (WRONG, RIGHT, [], "mended"),
        (breaks("lives", "text"), breaks("text"), [], "mended"),
        (WRONG, breaks("text"), [], "spoiled"),
        (RIGHT, WRONG, [], "harmed"),
        (RIGHT, Observation("right", "b"), [], "undecided"),
        (Observation("right", [0.5]), Observation("right", [0.5001]), [], None),
        (Observation("right", [0.5]), Observation("right", [0.51]), [], "undecided"),
        (RIGHT, REFUSED, ["seed"], "harmed"),
        (RIGHT, REFUSED, ["top_k"], None),
        (RIGHT, Observation("right", {"refused": False}), [], "undecided"),
        (Observation("error"), RIGHT, [], "unchecked"),
        (WRONG, None, [], "spoiled"),
        (delivers(call=9), delivers(call=13, text=20), [], None),
        (delivers(call=9), delivers(call=14), [], "harmed"),
        (delivers(call=9), delivers(other_call=9), [], "harmed"),
    ],
)
def test_what_a_difference_means(stock, patched, refuses, kind):
    assert Pair(Drawn("workload", {}), stock, patched).kind(refuses) == kind


@pytest.mark.parametrize(("is_close", "kind"), [(True, "undecided"), (False, "harmed")])
def test_a_patch_with_no_test_may_cost_as_much_precision_as_quantizing(is_close, kind):
    patched = replace(WRONG, is_close=is_close)
    assert Pair(Drawn("model", {}), RIGHT, patched, patch_has_no_test=True).kind([]) == kind
    assert Pair(Drawn("model", {}), RIGHT, patched).kind([]) == "harmed"


@pytest.mark.parametrize(("inputs", "verdict"), [(0, "inconclusive"), (1, "droppable")])
def test_a_drop_needs_an_input_that_applies(inputs, verdict):
    made_up = made_up_run({"0.32.2": (False, "holds", None, "holds")})
    compared = replace(made_up, comparisons=(InputComparison("0.32.2", "p", ("server",), inputs),))
    assert assess(compared).verdicts["p"][0].verdict == verdict
