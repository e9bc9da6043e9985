"""`stopgap bench`. How fast anything is, is not tested here."""

import json
import random
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import Report, start_stopgap
from histories import tree_of
from stopgap_harness.bench.summary import SPEEDS, run_interval, summarise
from stopgap_harness.records.benchmarks import Side
from stopgap_harness.records.intervals import finding, interval
from stopgap_harness.reports.speeds import remarks
from stopgap_harness.targets.environments import Environment
from stopgap_harness.wire.settings import BenchSettings

BRIEF = ("--rounds", "8", "--processes", "2", "--tokens", "2", "--batch", "9", "--json")


def bench(folder, *arguments):
    return Report.of(start_stopgap(folder, "bench", *BRIEF, *arguments))


@pytest.mark.parametrize(
    ("summary", "processes", "fewest", "most"),
    [(run_interval, 3, 70, 130), (interval, 2, 8, 35), (interval, 6, 8, 35)],
)
def test_an_interval_holds_as_often_as_it_says_though_processes_differ(
    summary, processes, fewest, most
):
    chance = random.Random(0)

    def process():
        own_speed = chance.lognormvariate(0, 0.05)
        return [own_speed * chance.lognormvariate(0, 0.02) for _ in range(5)]

    intervals = (summary([process() for _ in range(processes)]) for _ in range(2000))
    assert fewest <= sum(not low <= 1 <= high for _, low, high in intervals) <= most


def test_one_spoilt_round_does_not_move_a_figure():
    assert interval([[2, 2, 0.1], [2, 90, 2]]) == pytest.approx((2, 2, 2))


@pytest.mark.parametrize(
    ("figures", "expected"),
    [
        ((0.9, 0.86, 0.95), "slower"),
        ((1.1, 1.05, 1.2), "faster"),
        ((0.98, 0.975, 0.984), "same"),
        ((0.9, 0.8, 1.01), "inconclusive"),
        ((1.0, 0.9, 1.1), "inconclusive"),
    ],
)
def test_findings(figures, expected):
    assert finding(*figures, margin=0.03) == expected


@given(st.lists(st.floats(1, 1000), min_size=8, max_size=30))
def test_what_slows_both_sides_of_a_round_cancels_out(load):
    def samples(speed):
        rounds = {m: [(speed / x) ** up for x in load] for m, up in SPEEDS.items()}
        return {("plain", 1): {m: [each[:4], each[4:]] for m, each in rounds.items()}}

    sides = {Side("1", "stock", "0.1"): samples(10), Side("2", "stock", "0.2"): samples(9)}
    figures = summarise(BenchSettings(), sides)
    assert [(each.ratio, each.finding) for each in figures.comparisons] == [(0.9, "slower")] * 3
    assert [len(figures.slower_by_over(percent)) for percent in (5, 15)] == [3, 0]
    assert "not mlx-lm's alone" in remarks(figures)[0]


def test_two_releases_on_one_mlx(tmp_path):
    report = bench(tmp_path, "-t", "0.31.1", "-t", "0.31.3")

    figures = report.document["bench"]
    assert (report.status, len({side["mlx"] for side in figures["sides"]})) == (0, 1)
    compared = {}
    for each in figures["comparisons"]:
        compared.setdefault((each["side"], each["against"]), set()).add(each["variant"])
    # 0.31.1 has no stops of several tokens, and with a newer mlx it keeps to the main thread.
    on_both = {"plain", "budget", "xtc", "hybrid"}
    assert compared == {
        ("0.31.1 patched", "0.31.1 stock"): on_both,
        ("0.31.3 patched", "0.31.3 stock"): on_both | {"stops", "server"},
        ("0.31.3 stock", "0.31.1 stock"): on_both,
    }
    assert {each["metric"] for each in figures["measurements"]} == {*SPEEDS, "peak_memory_mb"}
    theirs = sorted(tmp_path.glob("reports/runs/*.benchmarks/*.json"))
    assert [json.loads(f.read_text())["benchmarks"][0]["stats"]["rounds"] for f in theirs] == [
        4
    ] * 8
    tool = [Environment("0.32.2").ensure(), "-m", "pytest_benchmark", "compare", *theirs]
    assert "test_throughput[xtc-9]" in subprocess.check_output(tool, cwd=tmp_path, text=True)
    again = Report.of(start_stopgap(tmp_path, "report", "--json"))
    assert again.document["bench"] == figures


def test_sides_take_turns_and_never_overlap(project):
    log = project.folder / "turns"
    note = f"open({str(log)!r}, 'a').write('p' if 'mlx_stopgap' in sys.modules else 's')"
    file = "stopgap_harness/worker/benchmarks.py"
    project.edit(file, "    began = _now()\n", f"    began = _now(); {note}\n")
    project.edit(file, "    decoded = _now()\n", f"    decoded = _now(); {note}\n")
    arguments = (*BRIEF, "-t", "0.32.2", "--variant", "plain")
    assert Report.of(project.start(*arguments, command="bench")).status == 0
    first = "sspp" + "ppsssspp" * 2  # A warm-up and four rounds.
    assert log.read_text() == first + first.translate(str.maketrans("sp", "ps"))


def test_a_side_that_fails_is_no_answer_and_costs_no_other(tmp_path):
    broken = tree_of("0.32.2", tmp_path / "broken")
    (broken / "mlx_lm" / "sample_utils.py").write_text("raise KeyError('oops')")
    report = bench(tmp_path, "-t", "0.32.2", "-t", broken, "--variant", "plain")
    errors = [side["error"] for side in report.document["bench"]["sides"]]
    assert report.status == 3 and errors[:2] == [None, None] and "oops" in errors[2]
    assert {each["side"] for each in report.document["bench"]["comparisons"]} == {"0.32.2 patched"}


@pytest.mark.parametrize(
    "arguments",
    [
        ["--rounds", "7"],
        ["--processes", "1"],
        ["--rounds", "8", "--processes", "9"],
        ["--variant", "hybrid", "--model", "."],
        ["--fail-if-slower", "-5"],
        ["-t", "http://127.0.0.1:1"],
    ],
)
def test_a_wrong_call(tmp_path, arguments):
    assert start_stopgap(tmp_path, "bench", *arguments).wait() == 2
