"""From outcomes to a verdict on each patch, and the release from which it can go."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from stopgap_harness.records.runs import STOCK, Arm, Outcome, PatchInfo, Result, Run, Target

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


def verdicts_on(run: Run, patch: PatchInfo) -> list[Verdict]:
    """The patch's verdicts, oldest release first."""
    return [_verdict(run, patch, target) for target in run.targets_by_release()]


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
        return "droppable", "all of its scenarios that apply hold on stock"
    return "not_applicable", "none of its scenarios applies"


def drop_from(verdicts: Sequence[Verdict]) -> str | None:
    """The start of the last unbroken stretch of `droppable`, if `needed` came before it."""
    start = len(verdicts)
    while start and verdicts[start - 1].verdict == "droppable":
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
        if "violated" in map(stock.get, patch.scenarios):
            return releases.index(target) < releases.index(release)
    declared = [each for each in run.scenarios if each.id in patch.scenarios and each.faulty_in]
    return bool(declared) and all(each.begins_after(target) for each in declared)


def _verdict(run: Run, patch: PatchInfo, target: Target) -> Verdict:
    stock = _outcomes(run.results_of(target, STOCK))
    forced = _outcomes(run.results_of(target, Arm("forced", patch.id)))
    name, reason = judge(patch.scenarios, stock, forced)
    by_luck = [s.id for s in run.scenarios if s.id in patch.scenarios and s.may_fail_on(target)]
    if name == "droppable" and by_luck:
        name, reason = "inconclusive", f"{by_luck[0]} held, but may fail here on {target.device}"
    # No scenario can show that a feature is no longer wanted.
    if patch.feature and name != "harmful":
        failed = [id for id in patch.scenarios if "error" in (stock.get(id), forced.get(id))]
        name = "inconclusive" if failed else "feature"
        found = "it harms none of the scenarios that ran" if forced else "its gate is off"
        reason = f"{failed[0]} ended in an error" if failed else f"a feature, and {found}"
    return Verdict(target.id, patch.id, name, patch.id in target.gates_on, reason, target.device)


def _outcomes(results: Mapping[str, Result]) -> Outcomes:
    return {scenario: result.outcome for scenario, result in results.items()}
