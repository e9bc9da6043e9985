"""The whole job, on every pinned release.

A new patch or tracked fault needs no edit here: it is held to its own gate and `faulty_in`.
"""

import json
from itertools import product

import pytest

from helpers import Report, start_stopgap
from mlx_stopgap._core.catalog import PATCHES
from stopgap_harness.targets.releases import PINNED

pytestmark = pytest.mark.xdist_group("matrix")  # One process, so that its fixtures are made once.

D, N, X = "droppable", "needed", "not_applicable"
RELEASES = ["0.30.7", "0.31.1", "0.31.2", "0.31.3", "0.32.0", "0.32.1", "0.32.2"]
VERDICTS = {
    "batch-row-alignment": [D, D, N, N, D, D, D],
    "empty-processor-slots": [D, D, N, N, D, D, D],
    "xtc-row-threshold": [N, N, N, N, D, D, D],
    "stop-match-sequence": [X, X, D, D, N, N, N],
    "seed-frozen": [D, D, D, N, D, D, D],
    "server-xtc-special-tokens": [N, N, N, N, D, D, D],
    "server-xtc-validation": [N] * 7,
    "server-text-matching": [N] * 7,
    "server-held-back-text": [N, N, D, D, N, N, N],
    "server-logprobs-token": [N] * 7,
    "server-exact-cache-hit": [N] * 7,
    "server-bad-requests": [N] * 7,
    "server-failed-step": [N] * 7,
    "server-padding-token": [N] * 7,
    "speculative-sliding-window": [N] * 7,
    "speculative-cache-length": [N] * 7,
    "prompt-cache-slid-chunk": [N] * 7,
    "padding-jamba": [N] * 7,
    "tool-arguments": [N] * 7,
    "server-markers": [N] * 7,
    "server-abandoned-request": [N] * 7,
    "server-penalty-context": [N] * 7,
    "server-flag-limits": [N] * 7,
    "recurrent-graph-growth": [N] * 7,
    "gemma2-batch-mask": [N] * 7,
    "config-rope": [N] * 7,
    "thread-lazy-arrays": [D, D, D, N, N, N, N],
    "server-client-requests": [N] * 7,
}
OPEN_ON_THE_NEWEST = {
    *("afm7-batch-offset", "phi3small-causal-mask", "phi3small-batch", "plamo3-window"),
    *("gemma3n-uncached", "gpt-bigcode-batch", "longcat-short-prompt", "deepseek-v41-saved-cache"),
    *("recurrent-gemma-late-arrival", "batch-kv-limit", "server-seeded-reuse"),
    *("kv-bits-sliding-window", "kv-bits-nested", "kv-bits-latent-attention"),
    *("kv-bits-own-attention", "server-call-id-round-trip", "server-deepseek-second-turn"),
    *("server-marker-in-argument", "server-think-mention"),
    *("thread-finished-cache", "config-end-tokens", "server-default-template"),
    *("batch-window-saved-cache", "fuse-small-update", "speculative-penalty-context"),
    *("tool-argument-bare-key", "config-renamed-keys"),
    *("config-yarn-attention-factor", "batch-live-token-list"),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("matrix")


@pytest.fixture(scope="module")
def matrix(folder):
    return Report.of(start_stopgap(folder, "run", "--json", "--fresh", SHARED_FORKS=""))


def test_everything_is_as_declared(matrix):
    assert (matrix.status, matrix.document["actions"]) == (0, [])
    assert [row for row in matrix.document["results"] if row["outcome"] == "error"] == []


@pytest.mark.parametrize("patch", VERDICTS)
def test_verdicts_and_gates(matrix, patch):
    expected = [(verdict, verdict == N) for verdict in VERDICTS[patch]]
    assert [matrix.verdict(release, patch) for release in RELEASES] == expected


@pytest.mark.parametrize("patch", PATCHES)
def test_a_patch_is_needed_exactly_where_its_gate_is_on(matrix, patch):
    verdicts = {matrix.verdict(release, patch) for release in RELEASES}
    assert (N, True) in verdicts and verdicts <= {(N, True), (D, False), (X, False)}


def test_drop_from(matrix):
    drops = {p["id"]: (p["drop_from"], p["drop_when"]) for p in matrix.document["patches"]}
    fixed = ["batch-row-alignment", "empty-processor-slots", "xtc-row-threshold"]
    assert {id: drops[id] for id in VERDICTS} == dict.fromkeys(VERDICTS, (None, None)) | {
        **dict.fromkeys([*fixed, "server-xtc-special-tokens"], ("0.32.0", "mlx-lm>=0.32.0")),
        "seed-frozen": ("0.32.0", "mlx>=0.32.1"),
    }


def test_the_typed_status_does_not_contradict_the_verdicts(matrix):
    for patch in matrix.document["patches"]:
        is_fixed = matrix.verdict(RELEASES[-1], patch["id"])[0] == D
        assert (patch["upstream_status"] == "fixed") == is_fixed, patch["id"]


def test_all_patches_together_leave_only_the_open_faults(matrix):
    gated = [row for row in matrix.document["results"] if row["arm"] == "gated"]
    unmended = {(row["target"], row["scenario"]) for row in gated if row["outcome"] == "violated"}
    patched = {id for patch in PATCHES.values() for id in patch.scenarios}
    on_the_newest = {id for release, id in unmended if release == RELEASES[-1]}
    assert OPEN_ON_THE_NEWEST - patched <= on_the_newest
    fixed_since = {"quantized-batch-mask", "chunked-cache-live-tokens", "checkpoint-own-reply"}
    fixed_since |= {
        "server-call-in-reasoning-missed",
        "server-call-retokenized",
        "model-file-consent",
    }
    anywhere = {id for _, id in unmended}
    assert fixed_since - patched <= anywhere - on_the_newest
    declared = {each["id"] for each in matrix.document["scenarios"] if each["faulty_in"]}
    assert anywhere <= declared - patched
    # Stock 0.31.2 gives no Mistral call at all, so it never gets as far as this fault.
    unmended.discard(("0.31.2", "server-call-id-round-trip"))
    assert {tuple(fault.values()) for fault in matrix.document["open_faults"]} == unmended
    shift = [row["metrics"] for row in gated if row["scenario"] == "server-xtc-shift"]
    assert [metrics["proportions_checked"] for metrics in shift] == [True] * len(RELEASES)


@pytest.mark.parametrize("release", ["0.31.2", "0.31.3"])
def test_reasoning_tokens_and_throughput(matrix, release):
    for arm, tokens in (("stock", 580), ("forced", 300), ("gated", 300)):
        metrics = matrix.result("thinking-budget-order", arm, target=release)["metrics"]
        assert metrics["reasoning_tokens"] == tokens
        assert {"prefill_tokens_per_s", "decode_tokens_per_s"} <= metrics.keys()


@pytest.mark.parametrize(
    ("release", "scenario", "symptom"),
    [
        ("0.31.3", "thinking-budget-neighbour", "expected [10, 24], observed [24, 10]"),
        ("0.31.3", "sampler-order", "observed (7, 8, 9, 10, 11)"),
        ("0.31.3", "mixed-processor-slots", "'NoneType' object is not iterable"),
        ("0.31.3", "xtc-batch-rows", "observed [[3, 4], [1, 3, 4]]"),
        ("0.32.2", "stop-match-sequence", "expected (3, 4, 5), observed 'no such field'"),
        ("0.31.3", "server-processor-order", "expected 'qqqq', observed 'qppp'"),
        ("0.31.3", "server-xtc-shift", "generation thread died of ValueError: Initialization"),
        ("0.32.2", "server-xtc-validation", "generation thread died of ValueError: `threshold`"),
        ("0.31.1", "server-xtc-validation", "the connection is dropped"),
        ("0.32.0", "server-xtc-probability", "the connection is dropped"),
        ("0.31.3", "server-stop-retokenized", "expected 'cd ', observed 'cd ENDxyz'"),
        ("0.32.2", "server-stop-retokenized", "expected 'cd ', observed 'cd xyz'"),
        ("0.31.1", "server-held-back-text", "(completions, streamed; chat/completions, streamed)"),
        ("0.32.2", "server-held-back-text", "expected 'cd ENDxyz', observed 'cd ENDxy'"),
        ("0.32.2", "server-survives-bad-request", "has an empty prompt"),
        ("0.32.2", "server-exact-cache-hit", "has an empty prompt"),
        ("0.32.2", "server-logprobs-token", "the entries name the reply's tokens"),
        ("0.31.3", "seed-frozen", "repeat one token"),
        ("0.32.2", "speculative-cache-length", "the next turn: log-probabilities off"),
        ("0.32.2", "padding-recurrent", "'mamba', 'nemotron_h', 'olmo_hybrid'"),
        ("0.32.1", "padding-granite", "in chunks of 4"),
        ("0.32.2", "tool-argument-whitespace", "observed \"f({'v': 'x = 1'})"),
        ("0.32.2", "tool-argument-tag", "observed \"f({'v': 'a'})"),
        ("0.32.2", "tool-argument-optional", "observed \"f({'v': '5'})"),
        ("0.32.2", "tool-argument-big-integer", "9007199254740992"),
        ("0.32.2", "server-marker-in-prompt", "observed ('', 'ab'"),
        ("0.32.2", "server-call-in-reasoning", "observed ('</think>', 'hm'"),
        ("0.32.2", "server-marker-without-tools", "observed ('Write ', ''"),
        ("0.32.2", "server-marker-in-argument", "observed []"),
        ("0.32.2", "server-unparsed-call", "observed ('', '', [], 'tool_calls')"),
        ("0.32.2", "server-penalty-cache-hit", "observed ('pqp'"),
        ("0.32.2", "server-limit-cache-bytes", "expected 1, observed 4"),
        ("0.32.2", "server-seeded-reuse", "expected 29, observed 0"),
        ("0.32.2", "batch-kv-limit", "expected 8, observed 26"),
        ("0.32.2", "kv-bits-sliding-window", "NotImplementedError"),
        ("0.32.2", "kv-bits-nested", "the caches are ['KVCache'"),
        ("0.32.2", "server-call-id-round-trip", "an id must have 9 characters"),
        ("0.32.2", "server-deepseek-second-turn", "the JSON object must be str"),
        ("0.32.2", "config-rope-parameters", "llama runs with rope_theta 10000"),
        ("0.32.2", "config-yarn-attention-factor", "expected 1.0, observed 1.416"),
        ("0.32.2", "thread-lazy-rope", "There is no Stream"),
        ("0.32.2", "thread-finished-cache", "There is no Stream"),
        ("0.31.3", "model-file-consent", "the file runs unasked"),
        ("0.32.2", "config-end-tokens", "observed 'a<|other_end|>b'"),
        ("0.32.2", "server-null-fields", "max_tokens must be of type int"),
        ("0.32.2", "server-tiny-temperature", "expected ('ab'"),
        ("0.32.2", "server-usage-chunk", "['chat.completion', 'chat.completion.chunk']"),
        ("0.32.2", "server-default-template", "no default_chat_template"),
        ("0.32.2", "batch-window-saved-cache", "no attribute '_lengths'"),
        ("0.32.2", "fuse-small-update", "most of the update is left, where"),
        ("0.32.2", "speculative-penalty-context", "expected 'qpp', observed 'pqp'"),
        ("0.32.2", "batch-live-token-list", "one step later: expected 13, observed 14"),
        ("0.32.2", "server-survives-exiting-model", "generation has ended for everyone"),
        ("0.32.2", "tool-argument-bare-key", "JSONDecodeError"),
    ],
)
def test_faults_show_for_their_reason(matrix, release, scenario, symptom):
    assert symptom in matrix.result(scenario, target=release)["detail"]


def test_throughput_is_timed_in_both_arms_of_each_release(matrix):
    rows = matrix.document["throughput"]
    assert [(row["target"], row["arm"]) for row in rows] == [*product(RELEASES, ["stock", "gated"])]
    for row in rows:
        assert row.keys() == {"target", "arm", "tokens_per_s", "low", "high"}
        assert 0 < row["low"] <= row["tokens_per_s"] <= row["high"]


def test_throughput_is_timed_as_a_server_decodes(matrix):
    assert {row["variant"] for row in matrix.document["throughput_comparisons"]} == {"server"}


def test_every_patch_has_its_witnesses_replayed_on_the_newest_release(matrix):
    rows = [row for row in matrix.document["comparisons"] if row["target"] == RELEASES[-1]]
    assert {row["patch"] for row in rows if row["inputs"]} == set(PATCHES)


def test_the_shift_is_recorded_at_every_position(matrix):
    metrics = matrix.result("xtc-shift-shared", target="0.31.3")["metrics"]
    for position in range(1, 5):
        sample = metrics["distributions"][f"A at {position}"]
        assert (sample["observed"][2], sample["expected"][2]) == (0, 0.667)
        assert sample["distance"] >= 0.667


def test_each_release_ran_on_its_own_mlx(matrix):
    assert {target["mlx_lm"]: target["mlx"] for target in matrix.document["targets"]} == PINNED


def test_the_stored_report_is_the_printed_one_and_renders_again(matrix, folder):
    (stored,) = (folder / "reports" / "runs").glob("*.json")
    assert json.loads(stored.read_text()) == matrix.document
    assert "580 → 300" in stored.with_suffix(".md").read_text()

    text, _ = start_stopgap(folder, "report").communicate()
    assert "needed on 0.31.2 and 0.31.3; drop it once you require 0.32.0." in text


def test_a_second_run_only_times_again(matrix, tmp_path):
    second = Report.of(start_stopgap(tmp_path, "run", "--json", SHARED_FORKS=""))
    # Results and comparisons hold the seconds that they took, so a new one would differ.
    for key in ("results", "comparisons", "verdicts", "targets", "actions", "open_faults"):
        assert second.document[key] == matrix.document[key], key
    assert second.document["reused"] == len(matrix.document["results"])
    assert second.document["throughput"] != matrix.document["throughput"]


def test_a_new_interpreter_for_each_scenario_and_arm_gives_the_same_outcomes(matrix, tmp_path):
    # Faults that leave state behind: in a generator, in a server, and in MLX's random numbers.
    ids = [
        "sampler-order",
        "server-processor-order",
        "server-exact-cache-hit",
        "seed-frozen-thread",
    ]
    selection = [f"--scenario={id}" for id in [*ids, "server-xtc-shift"]]
    alone = Report.of(
        start_stopgap(tmp_path, "run", "-t", "0.31.3", *selection, "--isolate", "--fresh", "--json")
    )
    assert (len(alone.document["results"]), alone.document["throughput"]) == (15, [])
    for row in alone.document["results"]:
        shared = matrix.result(row["scenario"], row["arm"], target="0.31.3", patch=row["patch"])
        assert (row["outcome"], row["detail"]) == (shared["outcome"], shared["detail"])


def test_the_yanked_release_runs_by_name_and_shows_why_it_was_yanked(tmp_path):
    report = Report.of(
        start_stopgap(tmp_path, "run", "-t", "0.31.0", "-s", "checkpoint-*", "--json")
    )
    assert report.status == 0
    assert "goes on from the other's cache" in report.result("checkpoint-isolation")["detail"]
    assert [note["kind"] for note in report.document["notes"]] == ["yanked"]
