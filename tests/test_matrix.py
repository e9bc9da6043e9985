"""The whole job, on every pinned release."""

import json

import pytest

from helpers import Report, start_stopgap
from stopgap_harness.targets.releases import PINNED

D, N, X = "droppable", "needed", "not_applicable"
RELEASES = ["0.30.7", "0.31.1", "0.31.2", "0.31.3", "0.32.0", "0.32.1", "0.32.2"]
VERDICTS = {
    "batch-row-alignment": [D, D, N, N, D, D, D],
    "empty-processor-slots": [D, D, N, N, D, D, D],
    "xtc-row-threshold": [N, N, N, N, D, D, D],
    "stop-match-sequence": [X, X, D, D, N, N, N],
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("matrix")


@pytest.fixture(scope="module")
def matrix(folder):
    return Report.of(start_stopgap(folder, "run", "--json"))


def test_everything_is_as_declared(matrix):
    assert (matrix.status, matrix.document["actions"]) == (0, [])
    assert [row for row in matrix.document["results"] if row["outcome"] == "error"] == []


@pytest.mark.parametrize("patch", VERDICTS)
def test_verdicts_and_gates(matrix, patch):
    expected = [(verdict, verdict == N) for verdict in VERDICTS[patch]]
    assert [matrix.verdict(release, patch) for release in RELEASES] == expected


def test_drop_from(matrix):
    assert {patch["id"]: patch["drop_from"] for patch in matrix.document["patches"]} == {
        "batch-row-alignment": "0.32.0",
        "empty-processor-slots": "0.32.0",
        "xtc-row-threshold": "0.32.0",
        "stop-match-sequence": None,
    }


@pytest.mark.parametrize("release", ["0.31.2", "0.31.3"])
def test_reasoning_tokens_and_throughput(matrix, release):
    for arm, tokens in (("stock", 580), ("forced", 300), ("gated", 300)):
        metrics = matrix.result("thinking-budget-order", arm, target=release)["metrics"]
        assert metrics["reasoning_tokens"] == tokens
        assert {"prefill_tokens_per_s", "decode_tokens_per_s"} <= metrics.keys()


@pytest.mark.parametrize(
    ("release", "scenario", "symptom"),
    [
        ("0.31.3", "thinking-budget-neighbour", "expected [300, 580], observed [580, 300]"),
        ("0.31.3", "sampler-order", "observed (7, 8, 9, 10, 11)"),
        ("0.31.3", "mixed-processor-slots", "'NoneType' object is not iterable"),
        ("0.31.3", "xtc-batch-rows", "observed [[3, 4], [1, 3, 4]]"),
        ("0.32.2", "stop-match-sequence", "expected (3, 4, 5), observed 'no such field'"),
    ],
)
def test_faults_show_for_their_reason(matrix, release, scenario, symptom):
    assert symptom in matrix.result(scenario, target=release)["detail"]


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
