"""What the releases after the newest pinned one change."""

from collections.abc import Collection
from dataclasses import dataclass

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from stopgap_harness.judging.assessment import Assessment
from stopgap_harness.judging.notes import is_unproven
from stopgap_harness.records.runs import PatchInfo
from stopgap_harness.targets.releases import PINNED
from stopgap_harness.tracking.upgrade import newly_violated


@dataclass(frozen=True)
class GateEdit:
    patch: str
    package: str
    old: str
    new: str


@dataclass(frozen=True)
class News:
    releases: list[str]
    can_go: dict[str, str]  # Each patch, with the requirement that lets it go.
    gate_edits: list[GateEdit]
    regressed: dict[str, list[str]]  # Each scenario, with the releases that violate it.


def news_in(assessment: Assessment) -> News:
    """Takes a run of the newest pinned release and all later ones."""
    run = assessment.run
    pinned, *later = run.targets_by_release()
    news = News([target.id for target in later], {}, [], {})
    for patch in run.patches:
        if requirement := assessment.drop_when(patch.id):
            news.can_go[patch.id] = requirement
        if patch.feature or is_unproven(run, patch.id):
            continue
        if (gate := _right_gate(assessment, patch)) != patch.affects:
            news.gate_edits.append(GateEdit(patch.id, patch.package, patch.affects, gate))
    for target in later:
        for scenario in newly_violated(run, pinned, target):
            news.regressed.setdefault(scenario, []).append(target.id)
    return news


def _right_gate(assessment: Assessment, patch: PatchInfo) -> str:
    earlier = {"mlx-lm": list(PINNED), "mlx": list(PINNED.values())}.get(patch.package, [])
    is_wanted = {version: version in SpecifierSet(patch.affects) for version in earlier}
    for target in assessment.run.targets_by_release():
        verdict = assessment.verdict(patch.id, target).verdict
        version = target.version_of(patch.package)
        if version and verdict in ("needed", "droppable", "harmful", "ineffective"):
            is_wanted[version] = verdict == "needed"
    on = [version for version, wanted in is_wanted.items() if wanted]
    return fitted(patch.affects, on, is_wanted.keys() - on)


def fitted(gate: str, on: Collection[str], off: Collection[str]) -> str:
    """The gate, changed only as far as it takes to let these versions in and keep those out."""

    def admits(clauses: list[str], version: str) -> bool:
        return SpecifierSet(",".join(clauses)).contains(version, prereleases=True)

    clauses = [each for each in gate.split(",") if each and all(admits([each], v) for v in on)]
    for version in sorted(off, key=Version):
        if admits(clauses, version):
            is_beyond = all(Version(version) > Version(each) for each in on)
            if is_beyond:
                clauses = [each for each in clauses if not each.startswith("<")]
            clauses.append(f"<{version}" if is_beyond else f"!={version}")
    return ",".join(clauses)
