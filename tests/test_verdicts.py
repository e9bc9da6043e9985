from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import generated_runs
from helpers import ROOT, made_up_run
from stopgap_harness.judging.advice import advise
from stopgap_harness.judging.assessment import OpenFault, assess
from stopgap_harness.judging.rules import RULES
from stopgap_harness.judging.verdicts import Verdict, evidence_on, verdict_on
from stopgap_harness.records.comparisons import Difference, InputComparison
from stopgap_harness.records.runs import Result
from stopgap_harness.reports.advice import sentence
from stopgap_harness.reports.answers import by_heading
from stopgap_harness.tracking.fault_details import showing_on
from stopgap_harness.tracking.fault_finder import Fault
from stopgap_harness.tracking.watch import news_in
from stopgap_harness.upgrading.patches import compare

H, V, N, E = "holds", "violated", "not_applicable", "error"


def judge(stock, forced):
    """Each has the outcomes of two scenarios."""
    run = made_up_run({"0.32.2": (False, None, None, None)})
    results = tuple(
        Result("0.32.2", id, arm, patch, outcome)
        for arm, patch, outcomes in (("stock", None, stock), ("forced", "p", forced))
        for id, outcome in zip("ab", outcomes, strict=True)
        if outcome
    )
    patch = replace(run.patches[0], scenarios=("a", "b"))
    return verdict_on(replace(run, results=results), patch, run.targets[0]).verdict


@pytest.mark.parametrize(
    ("stock", "forced", "verdict"),
    [
        ((V, H), (H, H), "needed"),
        ((V, N), (H, N), "needed"),
        ((V, None), (H, None), "needed"),
        ((V, V), (H, V), "ineffective"),
        ((V, H), (E, H), "ineffective"),
        ((V, H), (N, H), "ineffective"),
        ((V, N), (H, E), "ineffective"),
        ((H, N), (H, V), "harmful"),
        ((H, H), (H, H), "droppable"),
        ((H, N), (None, None), "droppable"),
        ((H, H), (H, V), "harmful"),
        ((V, H), (H, E), "harmful"),
        ((E, H), (E, V), "harmful"),
        ((N, N), (E, E), "not_applicable"),
        ((E, H), (None, None), "inconclusive"),
        ((E, V), (E, H), "inconclusive"),
        ((V, H), (None, None), "inconclusive"),
        ((H, None), (H, None), "inconclusive"),
        ((None, None), (None, None), "inconclusive"),
    ],
)
def test_verdict_table(stock, forced, verdict):
    assert judge(stock, forced) == verdict


any_pair = st.tuples(*[st.sampled_from([H, V, N, E, None])] * 2)


@given(any_pair, any_pair)
def test_only_complete_and_clean_evidence_lets_a_patch_go(stock, forced):
    droppable = judge(stock, forced) == "droppable"
    clean = set(stock) <= {H, N} and H in stock
    unharmed = all(after in (before, H, None) for before, after in zip(stock, forced, strict=True))
    assert droppable == (clean and unharmed)


@pytest.mark.parametrize(
    ("verdicts", "expected"),
    [
        ("droppable needed droppable droppable", "2"),
        ("needed droppable needed droppable", "3"),
        ("needed inconclusive droppable", "2"),
        ("needed droppable inconclusive", None),
        ("needed droppable harmful", None),
        ("needed droppable not_applicable", None),
        ("droppable needed", None),
        ("droppable droppable", None),
        ("ineffective droppable", None),
    ],
)
def test_drop_from(verdicts, expected):
    row = [
        Verdict(str(number), "p", name, False, "", fault_gone=name == "droppable")
        for number, name in enumerate(verdicts.split())
    ]
    run = made_up_run({each.target: SOUND for each in row})
    assert advise(run, run.patches[0], row).drop_from == expected


def test_releases_are_ordered_as_versions():
    run = made_up_run({"0.10.0": (False, H, None, H), "0.9.0": (True, V, H, H)}, "<0.10")
    assert assess(run).advice["p"].drop_from == "0.10.0"


@pytest.mark.parametrize(
    ("arms", "faulty_in", "kinds", "status"),
    [
        ((True, V, H, H), "<2", [], 0),
        ((False, H, None, H), None, [], 0),
        ((False, V, V, V), "<2", [], 0),
        ((False, V, H, V), "<2", ["gate_too_narrow"], 1),
        ((True, H, H, H), None, ["gate_too_wide"], 1),
        ((True, V, V, V), "<2", ["patch_ineffective"], 1),
        ((True, H, V, V), None, ["patch_harmful", "gated_regression"], 1),
        ((True, V, H, H), ">2", ["undeclared_fault"], 1),
        ((False, H, None, H), "<2", ["fault_gone"], 1),
        ((False, H, None, E), None, ["gated_regression"], 1),
        ((True, V, H, V), "<2", ["gated_unmended"], 1),
        ((True, E, E, E), "<2", [], 3),
    ],
)
def test_actions_and_exit_status(arms, faulty_in, kinds, status):
    assessment = assess(made_up_run({"0.32.2": arms}, faulty_in))
    assert [action.kind for action in assessment.actions] == kinds
    assert assessment.exit_status == status


def test_action_outranks_no_answer():
    run = made_up_run({"0.32.1": (True, E, E, E), "0.32.2": (True, H, H, H)})
    assert assess(run).exit_status == 1


def test_a_probe_that_finds_the_fault_on_an_untested_release_bars_a_drop():
    (verdict,) = assess(made_up_run({"9.0.0": (True, H, H, H)})).verdicts["p"]
    assert (verdict.verdict, verdict.reason) == ("inconclusive", "its probe still finds the fault")


def test_a_declared_fault_without_a_patch_is_open_and_no_failure():
    assessment = assess(made_up_run({"1.0.0": (False, V, None, V)}, "<2", covered=False))
    assert assessment.open_faults == [OpenFault("1.0.0", "s")]
    assert assessment.exit_status == 0


def test_a_declared_fault_is_open_where_its_patch_is_off_and_would_not_help():
    run = made_up_run({"1.0.0": (False, "violated", "violated", "violated")}, faulty_in="==1.0.0")
    assessment = assess(run)
    assert (assessment.open_faults, assessment.exit_status) == ([OpenFault("1.0.0", "s")], 0)


@pytest.mark.parametrize(
    ("device", "arms", "verdict", "status"),
    [
        ("metal", (True, "violated", "holds", "holds"), "needed", 0),
        ("metal", (True, "holds", "holds", "holds"), "inconclusive", 0),
        ("cpu", (True, "violated", "holds", "holds"), "needed", 1),
        ("cpu", (False, "holds", None, "holds"), "droppable", 0),
    ],
)
def test_a_fault_that_may_show_on_a_device_is_declared_and_never_lets_a_patch_go(
    device, arms, verdict, status
):
    run = made_up_run({"0.32.2": arms}, device=device)
    assessment = assess(
        replace(run, scenarios=(replace(run.scenarios[0], may_fail_in={"metal": "<2"}),))
    )
    assert (assessment.verdicts["p"][0].verdict, assessment.exit_status) == (verdict, status)


NEEDED, SOUND = (True, V, H, H), (False, H, None, H)


def every_answer(run):
    """Whether `run`, `watch`, `upgrade` and the page each let the patch go."""
    assessment = assess(run)
    return {
        bool(assessment.advice["p"].drop_from),
        bool(news_in(assessment).can_go),
        bool(compare(assessment, run.targets[0], run.targets[-1]).drop),
        bool(by_heading(assessment)["drop"]),
    }


def test_a_fault_that_is_known_to_return_in_a_release_that_was_not_run_keeps_the_patch():
    releases = {"0.31.1": NEEDED, "0.31.3": SOUND}
    assert every_answer(made_up_run(releases, "<0.31.2")) == {True}
    assert every_answer(run := made_up_run(releases, "!=0.31.2,!=0.31.3")) == {False}
    assert "keep it: 0.32.0 has its fault" in sentence(assess(run), "p")


def test_a_sibling_that_holds_does_not_speak_for_a_scenario_that_no_longer_applies():
    run = made_up_run({"1": NEEDED, "2": (False, N, None, N)}, "<2")
    run = replace(
        run,
        patches=(replace(run.patches[0], scenarios=("s", "sibling")),),
        scenarios=(*run.scenarios, replace(run.scenarios[0], id="sibling", faulty_in=None)),
        results=(*run.results, *(replace(r, scenario="sibling", outcome=H) for r in run.results)),
    )
    assert every_answer(run) == {False}
    assert assess(run).verdicts["p"][1].verdict == "inconclusive"


@pytest.mark.parametrize(
    ("kind", "verdict", "status"),
    [
        ("mended", "needed", 1),
        ("harmed", "harmful", 0),
        ("undecided", "inconclusive", 3),
        ("unchecked", "inconclusive", 3),
    ],
)
def test_generated_inputs_overrule_scenarios_that_hold(kind, verdict, status):
    difference = Difference(kind, 1, "family", {"top_k": 7}, "", "")
    run = made_up_run({"1": NEEDED, "2": SOUND}, "<2")
    run = replace(run, comparisons=(InputComparison("2", "p", ("family",), 9, (difference,)),))
    _, found = assess(run).verdicts["p"]
    assert (found.verdict, assess(run).exit_status) == (verdict, status)
    assert "with top k 7" in found.reason and every_answer(run) == {kind == "harmed"}


@pytest.fixture(scope="module")
def generated():
    return [*map(generated_runs.run_number, range(generated_runs.COUNT))]


def is_kept_for_later_inputs(run, verdict):
    """a57f8f0 let a patch go on one release, while it called it needed on a later one."""
    later = (verdict.kept_because or "").removesuffix(" has its fault")
    faults = [
        each
        for target in run.targets
        if target.id == later
        for each in evidence_on(run, run.patches[0], target)
        if each.fault
    ]
    return bool(faults) and all(each.source == "input" for each in faults)


@pytest.mark.xdist_group("generated")
def test_generated_runs_are_judged_as_a57f8f0_judged_them(generated):
    stored = (ROOT / "tests/stored/judged-a57f8f0.txt").read_text().splitlines()
    for number, (run, before) in enumerate(zip(generated, stored, strict=True)):
        verdicts, _, rest = before.partition("|")
        expected = [
            was.replace("FK", "F").replace("F", "FK") if is_kept_for_later_inputs(run, now) else was
            for was, now in zip(verdicts.split(), assess(run).verdicts["p"], strict=True)
        ]
        assert generated_runs.judged(run) == f"{' '.join(expected)}|{rest}", number


@pytest.mark.xdist_group("generated")
def test_the_generated_runs_reach_every_rule(generated):
    deciding = {
        evidence_on(run, run.patches[0], t)[0].shows for run in generated for t in run.targets
    }
    # These runs are as a57f8f0 made them. tests/test_accounting.py has the one newer rule.
    assert deciding == {rule.shows for rule in RULES} - {"something else"}


@pytest.mark.xdist_group("generated")
def test_show_finds_the_fault_wherever_run_says_needed(generated):
    for run in generated:
        (patch,) = run.patches
        needed = [t for t in run.targets if verdict_on(run, patch, t).verdict == "needed"]
        assert all(showing_on(run, Fault.of(patch), target) for target in needed)


def test_the_advice_of_a_move_back_is_about_the_older_release():
    gone, there = (False, "holds", None, "holds"), (True, "violated", "holds", "holds")
    run = made_up_run({"0.32.2": gone, "0.31.3": there})
    back = replace(run, moved={"mlx-lm": ("0.32.2", "0.31.3")})
    assert [assess(each).advice["p"].step for each in (run, back)] == ["drop", "keep"]


def test_a_patch_that_a_bump_of_mlx_frees_is_dropped_by_mlx():
    run = made_up_run(
        {"1": (True, "violated", "holds", "holds"), "2": (False, "holds", None, "holds")}
    )
    old, new = run.targets
    targets = replace(old, mlx_lm="9", mlx="0.1"), replace(new, mlx_lm="9", mlx="0.2")
    assert assess(replace(run, targets=targets)).advice["p"].drop_when == "mlx>=0.2"


@pytest.mark.parametrize(
    ("is_guessed", "unreached", "step"),
    [(True, ("a.py:3",), "keep"), (True, (), "check"), (False, ("a.py:3",), "check")],
)
def test_a_patch_with_no_entry_may_be_taken_for_a_feature(is_guessed, unreached, step):
    run = made_up_run({"1": (True, None, None, None), "2": (True, None, None, None)})
    patch = replace(run.patches[0], scenarios=(), install="a:b", replaces=("mlx_lm.utils:load",))
    found = tuple(InputComparison(id, "p", ("model",), 9, unreached=unreached) for id in "12")
    run = replace(run, patches=(replace(patch, is_guessed=is_guessed),), comparisons=found)
    assert assess(run).advice["p"].step == step
