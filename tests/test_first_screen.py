"""What a run prints, from the committed report and from made-up results."""

from dataclasses import replace
from xml.etree import ElementTree

import pytest

from helpers import ROOT, made_up_run
from stopgap_harness.judging.assessment import assess
from stopgap_harness.project.catalog import load_catalog
from stopgap_harness.records.benchmarks import Throughput, ThroughputComparison
from stopgap_harness.records.catalog import PatchInfo
from stopgap_harness.records.runs import Result
from stopgap_harness.reports import document, sentences, store, terminal
from stopgap_harness.reports.junit import to_junit
from stopgap_harness.reports.markdown import to_markdown
from stopgap_harness.reports.merging import merge
from stopgap_harness.reports.page import to_html

NEEDED = (True, "violated", "holds", "holds")
SOUND = (False, "holds", None, "holds")
BROKEN = (False, "error", None, "error")
BUDGET = "thinking-budget-order"


def every_form(run, capsys):
    assessment = assess(run)
    terminal.show_assessment(assessment, on_one_screen=True)
    return [
        capsys.readouterr().out,
        to_markdown(assessment),
        to_html(assessment),
        to_junit(assessment).decode(),
    ]


def committed_run():
    """With the kinds and needs that the patches declare today."""
    (run,) = store.load([ROOT / "reports" / "linux-x86_64-cpu.json"])
    today = {patch.id: patch for patch in load_catalog().patches}
    patches = [
        replace(p, kind=today[p.id].kind, needed_by=today[p.id].needed_by) for p in run.patches
    ]
    return replace(run, hunts=(), patches=tuple(patches))


def test_keep_is_grouped_by_kind_and_by_who_needs_it(capsys):
    screen, markdown, page, _ = every_form(committed_run(), capsys)
    drafts = "speculative-sliding-window, speculative-cache-length"
    wrong = " ".join(screen.split("\nwrong: ")[1].split("\nprotocol: ")[0].split())
    assert f"{drafts} (with a draft model);" in wrong
    assert f"| wrong | with a draft model | {drafts} |" in markdown
    assert "<span>llama4:</span> <b>prompt-cache-slid-chunk</b>" in page.split("<h3>wrong</h3>")[1]


def test_the_list_of_patches_is_grouped_too(capsys):
    terminal.show_catalog(load_catalog(), [])
    listing = capsys.readouterr().out
    titles = ["server-exact-cache-hit (crash, any", "seed-frozen (wrong, ", "tool-arguments (proto"]
    assert sorted(titles, key=listing.index) == titles


def test_a_report_from_before_kinds_lists_every_patch_to_keep(capsys):
    stored = document.content(assess(committed_run()))
    for patch in stored["patches"]:
        del patch["kind"], patch["needed_by"]
    run = document.from_json(document.dump(stored).encode())
    screen, markdown, page, _ = every_form(run, capsys)
    assert run == committed_run() and "who needs it" not in markdown
    assert all(patch.id in screen and f"<b>{patch.id}</b>" in page for patch in run.patches)


def test_the_whole_matrix_is_answered_in_one_screen(capsys):
    run = committed_run()
    screen, *_ = every_form(run, capsys)

    assert len(screen.splitlines()) <= 38
    rows = {line.split()[0]: " ".join(line.split()) for line in screen.splitlines() if line}
    assert rows["batch-row-alignment"].endswith("mlx-lm>=0.32.0 0.31.2, 0.31.3 0.30.7, 0.31.1")
    assert rows["0.31.3"].startswith("0.31.3 0.31.2 580 → 300 ")
    assert all(patch.id in screen for patch in run.patches)
    assert "the faults that no patch covers (" in " ".join(screen.split())
    assert screen.index("Keep") < screen.index("stop-match-sequence")


@pytest.mark.parametrize(
    ("releases", "faulty_in", "readings"),
    [
        ([SOUND, NEEDED, SOUND], "==2", ["not affected", "needed", "droppable"]),
        ([SOUND, NEEDED], None, ["not affected", "needed"]),
        ([NEEDED, SOUND, NEEDED], "!=2", ["needed", "droppable", "needed"]),
        ([SOUND], ">=2,<3", ["not affected"]),
        ([SOUND], "==2.*", ["not affected"]),
        ([SOUND], ">1", ["not affected"]),
        ([SOUND], "<1", ["droppable"]),
        ([SOUND], ">=0.1,<1", ["droppable"]),
        ([BROKEN, NEEDED], "==2", ["inconclusive", "needed"]),
    ],
)
def test_a_release_from_before_the_fault_is_not_affected(releases, faulty_in, readings, capsys):
    run = made_up_run({str(n): arms for n, arms in enumerate(releases, 1)}, faulty_in)
    assessment = assess(run)

    assert [*map(assessment.reading, assessment.verdicts["p"])] == readings
    for text in every_form(run, capsys):
        assert ("not affected" in text) == ("not affected" in readings)
    stored = [row["verdict"] for row in document.content(assessment)["verdicts"]]
    assert stored == [each.replace("not affected", "droppable") for each in readings]


def test_every_form_shows_the_intervals_and_the_version_of_mlx(capsys):
    run = made_up_run({"1": NEEDED}, "==1")
    single_shot = {"decode_tokens_per_s": 2777.0}
    run = replace(
        run,
        targets=(replace(run.targets[0], mlx="0.99.9"),),
        results=tuple(replace(result, metrics=single_shot) for result in run.results),
        throughput=(
            Throughput("1", "stock", 912, 880, 941),
            Throughput("1", "gated", 905, 871, 930),
        ),
        throughput_comparisons=(ThroughputComparison("1", 8, 40, ratio=0.99, low=0.97, high=1.01),),
    )
    for text in every_form(run, capsys):
        shown = ["912 (880-941)", "905 (871-930)", "0.99 (0.97-1.01)", "0.99.9"]
        assert [each for each in shown if each not in text] == [] and "2777" not in text
    assert document.from_json(document.to_json(assess(run)).encode()) == run


def test_fast_rates_still_fit_a_terminal_of_80_columns(capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("COLUMNS", "80")
    (run,) = store.load([ROOT / "reports" / "linux-x86_64-cpu.json"])
    fast = [replace(each, tokens_per_s=11e3, low=10e3, high=12e3) for each in run.throughput]
    screen, *_ = every_form(replace(run, hunts=(), throughput=tuple(fast)), capsys)
    assert screen.count("11000 (10000-12000)") == 14 and screen.count("580 → 300") == 2
    assert len([line for line in screen.splitlines() if "11000" in line]) == 7


def test_throughput_that_could_not_be_timed_is_no_answer(capsys):
    failed = ThroughputComparison("1", 8, 40, error="gated: it timed out")
    run = replace(made_up_run({"1": NEEDED}, "==1"), throughput_comparisons=(failed,))
    assert assess(run).exit_status == 3
    assert all("gated: it timed out" in text for text in every_form(run, capsys))


def test_a_merge_keeps_each_targets_throughput_with_its_results():
    def timed(release, speed):
        figure = Throughput(release, "stock", speed, speed, speed)
        return replace(made_up_run({release: NEEDED}), throughput=(figure,))

    runs = [
        timed("1", 10),
        timed("2", 20),
        timed("3", 30),
        timed("1", 11),
        made_up_run({"3": SOUND}),
    ]
    assert [each.tokens_per_s for each in merge(runs, print).throughput] == [11, 20, 30]


def test_the_tokens_of_our_patches_are_not_shown_for_a_users_patch(capsys):
    run = made_up_run({"1": NEEDED}, "==1")
    run = replace(
        run,
        patches=(PatchInfo("mine", "", "", "unknown", (), (BUDGET,), install="mine"),),
        scenarios=(replace(run.scenarios[0], id=BUDGET),),
        results=(
            Result(
                "1", BUDGET, "stock", None, "violated", "", {"budget": 7, "reasoning_tokens": 580}
            ),
            Result("1", BUDGET, "gated", None, "holds", "", {"budget": 7, "reasoning_tokens": 317}),
            Result("1", BUDGET, "forced", "mine", "error", "it never loaded"),
        ),
    )
    *for_people, _ = every_form(run, capsys)
    assert all("580 → -" in text and "317" not in text for text in for_people)


def test_one_cause_on_many_releases_is_one_line():
    run = made_up_run(dict.fromkeys("1234", BROKEN), detail="no GPU")
    assert sentences.errors(run) == ["1 to 4 stock and gated, s: no GPU"]


def test_junit_adds_up_the_times_of_its_cases():
    run = made_up_run({"1": NEEDED, "2": SOUND}, "==1")
    run = replace(run, results=tuple(replace(each, seconds=1.5) for each in run.results))
    suites = ElementTree.fromstring(to_junit(assess(run)))
    assert [float(case.get("time")) for case in suites.iter("testcase")] == [1.5, 1.5, 0, 1.5]
    assert [float(each.get("time")) for each in (suites, *suites)] == [4.5, 3, 1.5]


def test_what_a_scenario_could_not_check_is_noted(capsys):
    run = made_up_run({"1": NEEDED}, "==1")
    results = tuple(replace(each, metrics={"unchecked": "newcomer"}) for each in run.results)
    *for_people, _ = every_form(replace(run, results=results), capsys)
    assert all("s left unchecked: newcomer" in text for text in for_people)
