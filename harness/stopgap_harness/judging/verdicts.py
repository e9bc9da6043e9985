"""From outcomes to a verdict on each patch. Every command and format asks here what can go."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from stopgap_harness.judging import doubts
from stopgap_harness.judging.notes import is_unproven
from stopgap_harness.judging.own_tests import judge_tests
from stopgap_harness.judging.untested import judge_inputs
from stopgap_harness.records.comparisons import InputComparison
from stopgap_harness.records.own_tests import OwnTest
from stopgap_harness.records.runs import STOCK, Arm, Outcome, PatchInfo, Result, Run, Target
from stopgap_harness.records.upstream import UpstreamState

VerdictName = Literal[
    "needed", "ineffective", "droppable", "harmful", "not_applicable", "inconclusive", "feature"
]
Outcomes = Mapping[str, Outcome]


@dataclass(frozen=True)
class Verdict:
    target: str
    patch: str
    verdict: VerdictName
    gate: bool
    reason: str
    device: str | None = None
    inputs: int = 0  # How many generated inputs were compared.
    fault_gone: bool = False  # A harmful patch can go too, if stock is right without it.
    kept_because: str | None = None  # Why it must stay all the same.
    no_answer: bool = False  # The run tried to judge it, and could not.
    upstream: UpstreamState | None = None  # What became of the code that it replaces.

    @property
    def can_go(self) -> bool:
        return (self.verdict == "droppable" or self.fault_gone) and not self.kept_because


def verdicts_on(run: Run, patch: PatchInfo) -> list[Verdict]:
    """The patch's verdicts, oldest release first."""
    return [verdict_on(run, patch, target) for target in run.targets_by_release()]


def judge(scenarios: Sequence[str], stock: Outcomes, forced: Outcomes) -> tuple[VerdictName, str]:
    """Judge a patch by its scenarios. One that was not run is absent from the outcomes."""

    def on_stock(outcome: Outcome) -> list[str]:
        return [id for id in scenarios if stock.get(id) == outcome]

    if broken := [id for id in on_stock("holds") if forced.get(id, "holds") != "holds"]:
        return "harmful", f"{broken[0]} holds on stock and fails with the patch"
    if errors := on_stock("error"):
        return "inconclusive", f"{errors[0]} ended in an error on stock"
    failing = [id for id in scenarios if forced.get(id) in ("violated", "error")]
    if violated := on_stock("violated"):
        if unmended := failing + [id for id in violated if forced.get(id) == "not_applicable"]:
            return "ineffective", f"{unmended[0]} does not hold with the patch"
        if untried := [id for id in violated if id not in forced]:
            return "inconclusive", f"{untried[0]} was not run with the patch"
        return "needed", f"{violated[0]} is violated on stock and holds with the patch"
    # One scenario can show that a patch is needed. Only all of them can show that it is not.
    if left_out := [id for id in scenarios if id not in stock]:
        return "inconclusive", f"{len(left_out)} of its {len(scenarios)} scenarios were not run"
    if on_stock("holds") and failing:
        return "harmful", f"{failing[0]} does not apply on stock and fails with the patch"
    if on_stock("holds"):
        return (
            "droppable",
            f"{len(on_stock('holds'))} of its scenarios apply, and all hold on stock",
        )
    return "not_applicable", "none of its scenarios applies"


def drop_from(verdicts: Sequence[Verdict]) -> str | None:
    """The start of the last unbroken stretch where it can go, if `needed` came before it."""
    start = len(verdicts)
    while start and verdicts[start - 1].can_go:
        start -= 1
    was_needed = any(verdict.verdict == "needed" for verdict in verdicts[:start])
    return verdicts[start].target if was_needed and start < len(verdicts) else None


def predates_the_fault(run: Run, patch: PatchInfo, target: Target) -> bool:
    """Whether this release is older than the first that has the patch's fault."""
    if target.kind != "release":
        return False
    releases = [each for each in run.targets_by_release() if each.kind == "release"]
    for release in releases:
        stock = _outcomes(run.results_of(release, STOCK))
        has_shown = any(test.shows == "fault" for test in run.tests_of(release, patch))
        if has_shown or "violated" in map(stock.get, patch.scenarios):
            return releases.index(target) < releases.index(release)
    declared = [each for each in run.scenarios_of(patch) if each.faulty_in]
    return bool(declared) and all(each.begins_after(target) for each in declared)


def verdict_on(run: Run, patch: PatchInfo, target: Target) -> Verdict:
    comparison, tests = run.comparison(target, patch), run.tests_of(target, patch)
    found = _by_scenarios(run, patch, target) if patch.scenarios else _by_inputs(comparison)
    arms = (run.results_of(target, arm) for arm in (patch.baseline, Arm("forced", patch.id)))
    results = (each[id] for each in arms for id in patch.scenarios if id in each)
    if patch.is_source_only:
        found = _Finding("inconclusive", "it names no `install`, so only its source was read")
    elif cause := target.trouble or next((r.detail for r in results if r.outside_trouble), None):
        found = _Finding("inconclusive", cause, no_answer=True)
    elif cause := target.install_errors.get(patch.id):
        found = _Finding("inconclusive", f"it could not be installed: {cause}", no_answer=True)
    elif tests:
        have_passed = {t.test for t in run.tests if (t.patch, t.on.outcome) == (patch.id, "passed")}
        found = _with_tests(found, tests, have_passed)
    if found is None and patch.tests:
        found = _Finding("inconclusive", "its tests were not run")
    elif found is None:
        has_code = patch.is_own
        found = _Finding("inconclusive", "it names no test and no scenario", no_answer=has_code)
    elif found.name == "not_applicable" and patch.is_own and patch.id in target.gates_on:
        found = found._replace(no_answer=True)  # The project installs it here, wholly untried.
    elif found.is_gone and patch.id in target.unconfirmed:
        reason = "merged results show no fault, but no one run found it gone: run it again"
        name: VerdictName = "harmful" if found.name == "harmful" else "inconclusive"
        found = _Finding(name, found.reason if name == "harmful" else reason, no_answer=True)
    # No scenario or test can show that a feature is no longer wanted.
    if patch.feature and found.name in ("needed", "droppable"):
        found = _Finding("feature", "a feature, and it harms none of the tests that ran")
    is_gone = found.is_gone and not patch.feature
    return Verdict(
        target.id,
        patch.id,
        found.name,
        patch.id in target.gates_on,
        found.reason,
        target.device,
        inputs=comparison.inputs if comparison else 0,
        fault_gone=is_gone,
        kept_because=_kept_because(run, patch, target) if is_gone else None,
        no_answer=found.no_answer,
        upstream=target.upstream[patch.id].state if patch.id in target.upstream else None,
    )


class _Finding(NamedTuple):
    name: VerdictName
    reason: str
    is_gone: bool = False
    no_answer: bool = False
    is_idle: bool = False  # It saw nothing for or against, so tests may decide alone.


def _by_scenarios(run: Run, patch: PatchInfo, target: Target) -> _Finding:
    stock = _outcomes(run.results_of(target, patch.baseline))
    forced = _outcomes(run.results_of(target, Arm("forced", patch.id)))
    name, reason = judge(patch.scenarios, stock, forced)
    if patch.replaces:
        reason = reason.replace("on stock", "with the patch off")
    comparison = run.comparison(target, patch)
    is_sound = judge(patch.scenarios, stock, {})[0] == "droppable" and not patch.feature
    doubt = doubts.unseen_fault(run, patch, target, comparison) if is_sound else None
    if comparison and name in ("droppable", "needed"):
        name, reason = _with_inputs(name, reason, comparison)
    no_answer = name == "droppable" and bool(doubt)
    by_luck = [each.id for each in run.scenarios_of(patch) if each.may_fail_on(target)]
    if by_luck and not doubt:
        doubt = f"{by_luck[0]} held, but may fail here on {target.device}"
    if name == "droppable" and doubt:
        name, reason = "inconclusive", doubt
    is_untried = name == "not_applicable" and set(forced.values()) == {"not_applicable"}
    if patch.feature and name != "harmful" and not is_untried:
        failed = [id for id in patch.scenarios if "error" in (stock.get(id), forced.get(id))]
        name, no_answer = ("inconclusive", True) if failed else ("feature", False)
        found = "it harms none of the scenarios that ran" if forced else "its gate is off"
        reason = f"{failed[0]} ended in an error" if failed else f"a feature, and {found}"
    is_gone = is_sound and not doubt and name in ("droppable", "harmful")
    return _Finding(name, reason, is_gone, no_answer)


# Between tests and scenarios, the earlier of these wins.
_STRONGEST_FIRST = ["harmful", "ineffective", "needed", "inconclusive", "feature", "droppable"]


def _by_inputs(comparison: InputComparison | None) -> _Finding | None:
    if comparison is None:
        return None
    name, reason = judge_inputs(comparison)
    is_idle = name == "inconclusive" and not comparison.differences
    return _Finding(name, reason, name == "droppable", bool(comparison.error), is_idle)


def _with_tests(
    other: _Finding | None, tests: Sequence[OwnTest], have_passed: set[str]
) -> _Finding:
    """`other` is what the scenarios or the workloads show."""
    name, reason = judge_tests(tests, have_passed)
    telling = [test for test in tests if test.shows != "installation"]
    is_gone = all(test.off.outcome == "passed" and test.shows != "nothing" for test in telling)
    by_tests = _Finding(name, reason, is_gone and bool(telling), no_answer=name == "inconclusive")
    if other and not telling:
        return other._replace(reason=f"{other.reason}; {reason}")
    if (
        other is None
        or other.name == "not_applicable"
        or (other.is_idle and name != "inconclusive")
    ):
        return by_tests
    stronger = min(other, by_tests, key=lambda each: _STRONGEST_FIRST.index(each.name))
    if name in ("droppable", "inconclusive") and other.name in ("droppable", "inconclusive"):
        stronger = stronger._replace(
            reason=f"{reason}; {other.reason}", no_answer=by_tests.no_answer or other.no_answer
        )
    return stronger._replace(is_gone=is_gone and other.is_gone)


def _with_inputs(
    name: VerdictName, reason: str, comparison: InputComparison
) -> tuple[VerdictName, str]:
    if harm := comparison.describe("harmed"):
        return "harmful", harm
    if name == "needed":
        return name, reason
    if mending := comparison.describe("mended"):
        return "needed", mending
    if comparison.uninstalled:
        found = "it cannot be installed here, and stock is right on all"
    else:
        found = "it changes the answer to none of"
    return name, f"{reason}; {found} {comparison.inputs} generated inputs"


def _kept_because(run: Run, patch: PatchInfo, target: Target) -> str | None:
    if is_unproven(run, patch.id):
        return f"none of its {'tests' if patch.tests else 'scenarios'} was seen to fail"
    later = doubts.later_faults(run, patch, target)
    return f"{later[0]} has its fault" if later else None


def _outcomes(results: Mapping[str, Result]) -> Outcomes:
    return {scenario: result.outcome for scenario, result in results.items()}
