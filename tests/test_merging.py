"""A merge loses nothing, and lets no patch go that no run let go."""

from dataclasses import replace

import pytest

from helpers import ROOT, made_up_run
from stopgap_harness.judging.assessment import assess
from stopgap_harness.records.benchmarks import Bench, Side
from stopgap_harness.records.comparisons import Difference, InputComparison
from stopgap_harness.records.own_tests import Attempt, OwnTest
from stopgap_harness.reports import store
from stopgap_harness.reports.merging import merge
from stopgap_harness.wire.settings import BenchSettings

NEEDED = (True, "violated", "holds", "holds")
UNGATED = (False, "violated", "holds", "violated")
FIXED = (False, "holds", None, "holds")


def merged(*runs):
    skipped = []
    return assess(merge(runs, skipped.append)), skipped


def on(run, **facts):
    return replace(run, targets=tuple(replace(t, **{"mlx": "1"} | facts) for t in run.targets))


def of_another_scenario():
    run = made_up_run({"1": FIXED}, covered=False)
    results = tuple(replace(each, scenario="t") for each in run.results)
    return replace(run, results=results, scenarios=(replace(run.scenarios[0], id="t"),))


def test_a_later_run_of_something_else_keeps_the_action():
    assessment, skipped = merged(on(made_up_run({"1": UNGATED}, "==1")), on(of_another_scenario()))
    assert [each.kind for each in assessment.actions] == ["gate_too_narrow"]
    assert ({r.scenario for r in assessment.run.results}, skipped) == ({"s", "t"}, [])


def test_all_that_is_known_of_a_patch_stays_until_it_runs_again():
    first = on(made_up_run({"1": NEEDED}), install_errors={"p": "no module"})
    tests = (OwnTest("1", "p", "t.py::a", Attempt("failed"), Attempt("passed")),)
    comparisons = (InputComparison("1", "p", (), 3),)
    first = replace(first, results=(), supporting_results=first.results)
    first = replace(first, tests=tests, comparisons=comparisons)
    run = merged(first, on(of_another_scenario()))[0].run
    assert (run.targets, run.tests, run.comparisons) == (first.targets, tests, comparisons)
    assert run.supporting_results == first.supporting_results

    again = replace(on(made_up_run({"1": FIXED})), tests=(replace(tests[0], test="t.py::b"),))
    assessment, skipped = merged(first, again)
    assert assessment.run.targets == again.targets and "t.py::a" in skipped[0]


@pytest.mark.parametrize(
    ("facts", "cause"), [({"mlx": "2"}, "mlx 1"), ({"uncommitted": True}, "edited")]
)
def test_results_on_other_code_are_named(facts, cause):
    assessment, (why,) = merged(on(made_up_run({"1": NEEDED})), on(of_another_scenario(), **facts))
    assert cause in why and {r.scenario for r in assessment.run.results} == {"t"}


@pytest.mark.parametrize("target", ["1", "2"])
def test_scenarios_that_held_in_a_run_without_the_patch_do_not_let_it_go(target):
    runs = made_up_run({"1": NEEDED}), made_up_run({target: FIXED}, covered=False)
    once, _ = merged(*runs)
    for assessment in (once, merged(once.run)[0]):
        assert assessment.verdicts["p"][-1].verdict == "inconclusive"
        assert assessment.advice["p"].drop_from is None


def test_an_older_comparison_still_keeps_a_patch():
    mended = (Difference("mended", 1, "f", {}, "wrong", "right"),)
    run = made_up_run({"1": FIXED})
    compared = replace(run, comparisons=(InputComparison("1", "p", ("f",), 9, mended),))
    assert merged(compared, run)[0].verdicts["p"][0].verdict == "needed"


def test_other_hunts_stay_and_another_benchmark_is_named():
    (run,) = store.load([ROOT / "tests" / "stored" / "report-1028c3b.json"])
    first, second = (
        replace(
            run,
            hunts=(replace(run.hunts[0], seed=seed),),
            bench=Bench(BenchSettings(), (Side(str(seed), "stock"),), (), ()),
        )
        for seed in (1, 2)
    )
    assessment, (why,) = merged(first, second, second)
    assert [each.seed for each in assessment.run.hunts] == [1, 2] and "benchmark" in why
