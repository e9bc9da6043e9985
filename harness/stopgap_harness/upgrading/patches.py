"""What moving from one target to another means for the patches."""

from dataclasses import dataclass

from stopgap_harness.judging.advice import Row, advise
from stopgap_harness.judging.assessment import Assessment, newly_violated
from stopgap_harness.records.targets import Target


@dataclass(frozen=True)
class Upgrade:
    drop: list[str]
    keep: list[str]
    add: list[str]
    broke: list[str]
    # Patches that TO gives no clean answer on, and why. Those that FROM carries are in `keep` too.
    unsettled: dict[str, str]
    advice: list[Row]


def compare(assessment: Assessment, old: Target, new: Target) -> Upgrade:
    run = assessment.run
    upgrade = Upgrade([], [], [], newly_violated(run, old, new), {}, [])
    for patch in run.patches:
        advice = advise(run, patch, [assessment.verdict(patch.id, each) for each in (old, new)])
        upgrade.advice.append(Row.of(run, patch, advice))
        if advice.is_carried:
            (upgrade.drop if advice.step == "drop" else upgrade.keep).append(patch.id)
        elif advice.last.verdict == "needed":
            upgrade.add.append(patch.id)
        if advice.doubt and (advice.is_carried or advice.last.verdict != "not_applicable"):
            upgrade.unsettled[patch.id] = advice.doubt
    return upgrade
