"""What moving from one target to another means for the patches."""

from dataclasses import dataclass

from stopgap_harness.judging.assessment import Assessment
from stopgap_harness.judging.notes import is_unproven
from stopgap_harness.judging.verdicts import Verdict
from stopgap_harness.records.runs import STOCK, PatchInfo, Run, Target


@dataclass(frozen=True)
class Upgrade:
    drop: list[str]
    keep: list[str]
    add: list[str]
    broke: list[str]
    # Patches that TO gives no clean answer on, and why. Those that FROM carries are in `keep` too.
    unsettled: dict[str, str]


def compare(assessment: Assessment, old: Target, new: Target) -> Upgrade:
    run = assessment.run
    upgrade = Upgrade([], [], [], newly_violated(run, old, new), {})
    for patch in run.patches:
        before, after = (assessment.verdict(patch.id, target) for target in (old, new))
        is_carried = before.gate or before.verdict == "needed"
        if can_go(run, patch, old, new, after):
            if is_carried:
                upgrade.drop.append(patch.id)
            continue
        if is_carried:
            upgrade.keep.append(patch.id)
        elif after.verdict == "needed":
            upgrade.add.append(patch.id)
        if after.verdict not in ("needed", "feature") and (
            is_carried or after.verdict != "not_applicable"
        ):
            why = f"{after.verdict.replace('_', ' ')}: {after.reason}"
            is_doubtful = after.verdict == "droppable"
            upgrade.unsettled[patch.id] = (
                "no scenario is seen to fail before and to hold after" if is_doubtful else why
            )
    return upgrade


def can_go(run: Run, patch: PatchInfo, old: Target, new: Target, verdict: Verdict) -> bool:
    """Only if what showed its fault is seen to hold. That goes for a harmful patch too."""
    before, stock = run.results_of(old, STOCK), run.results_of(new, STOCK)
    showed = [id for id in patch.scenarios if id in before and before[id].outcome == "violated"]
    if any(id not in stock or stock[id].outcome != "holds" for id in showed):
        return False
    outcomes = {stock[id].outcome if id in stock else None for id in patch.scenarios}
    is_sound = outcomes <= {"holds", "not_applicable"}
    if patch.feature or is_unproven(run, patch.id):
        return False
    return verdict.verdict == "droppable" or (verdict.verdict == "harmful" and is_sound)


def newly_violated(run: Run, old: Target, new: Target) -> list[str]:
    before = run.results_of(old, STOCK)
    return [
        id
        for id, result in run.results_of(new, STOCK).items()
        if result.outcome == "violated" and id in before and before[id].outcome == "holds"
    ]
