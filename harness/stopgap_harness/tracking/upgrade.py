"""What moving from one target to another means for the patches."""

from dataclasses import dataclass

from stopgap_harness.judging.assessment import Assessment
from stopgap_harness.records.runs import STOCK, Run, Target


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
        if after.can_go:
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
            upgrade.unsettled[patch.id] = after.kept_because or why
    return upgrade


def newly_violated(run: Run, old: Target, new: Target) -> list[str]:
    before = run.results_of(old, STOCK)
    return [
        id
        for id, result in run.results_of(new, STOCK).items()
        if result.outcome == "violated" and id in before and before[id].outcome == "holds"
    ]
