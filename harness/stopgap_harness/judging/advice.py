"""What to do with a patch. Every command and format prints this, and decides nothing itself."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from stopgap_harness.judging.rules import VerdictName
from stopgap_harness.judging.verdicts import Verdict, is_unproven
from stopgap_harness.records.runs import PatchInfo, Run

# On the last target. With "install", the patch cannot be installed there.
Step = Literal["drop", "keep", "mend", "install", "check", "skip"]
# Where it stands in an answer about many patches.
Heading = Literal["drop", "look", "keep", "other"]

_STEPS: dict[VerdictName, Step] = {
    **dict.fromkeys(("needed", "feature", "droppable"), "keep"),
    **dict.fromkeys(("harmful", "ineffective"), "mend"),
    "inconclusive": "check",
    "not_applicable": "skip",
}


@dataclass(frozen=True)
class Advice:
    step: Step
    heading: Heading
    last: Verdict
    is_carried: bool  # Whoever is on the first target has it on, or needs it.
    drop_from: str | None  # The release from which it can go,
    drop_when: str | None  # and the requirement that lets it.

    @property
    def doubt(self) -> str | None:
        """Why the last target gives no plain answer."""
        if self.step == "drop" or self.last.verdict in ("needed", "feature"):
            return None
        verdict = self.last.verdict.replace("_", " ")
        return self.last.kept_because or f"{verdict}: {self.last.reason}"


def advise(run: Run, patch: PatchInfo, verdicts: Sequence[Verdict]) -> Advice:
    """`verdicts` are in the order in which the user moves through their targets."""
    first, last = verdicts[0], verdicts[-1]
    step = "drop" if last.can_go else _STEPS[last.verdict]
    if step == "check" and patch.id in run.target(last.target).install_errors:
        step = "install"
    release = _drop_from(run, verdicts)
    is_troubled = any(
        each.verdict == "inconclusive" or (each.gate and _STEPS[each.verdict] == "mend")
        for each in verdicts
    )
    heading: Heading = "keep" if last.verdict == "needed" else "other"
    if release:
        heading = "drop"
    elif is_troubled or is_unproven(run, patch):
        heading = "look"
    is_carried = first.gate or first.verdict == "needed"
    requirement = release and _requirement(run, patch, verdicts, release)
    return Advice(step, heading, last, is_carried, release, requirement)


def _drop_from(run: Run, verdicts: Sequence[Verdict]) -> str | None:
    """The start of the last unbroken stretch where it can go, if `needed` came before it."""
    # A commit's own version says nothing about where it stands among the releases.
    releases = [each for each in verdicts if run.target(each.target).kind == "release"]
    start = None
    while releases and releases[-1].can_go:
        start = releases.pop().target
    return start if any(each.verdict == "needed" for each in releases) else None


def _requirement(run: Run, patch: PatchInfo, verdicts: Sequence[Verdict], release: str) -> str:
    """In the package that the patch's gate speaks of."""
    versions = {target.id: target.version_of(patch.package) for target in run.targets}
    needed = [versions[each.target] for each in verdicts if each.verdict == "needed"]
    first = versions[release]
    # Only some releases of another package are pinned. Our gate ends where bisection put it.
    if patch.package != "mlx-lm" and not patch.is_own and first and all(needed):
        ends = [each.version for each in SpecifierSet(patch.affects) if each.operator == "<"]
        last = max(map(Version, filter(None, needed)))
        first = next((end for end in ends if last < Version(end) <= Version(first)), first)
    return f"{patch.package}>={first}"
