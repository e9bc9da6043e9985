"""What the releases after the newest pinned one change."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from stopgap_harness.judging.assessment import Assessment, assess, newly_violated
from stopgap_harness.judging.verdicts import is_unproven
from stopgap_harness.records.catalog import PatchInfo
from stopgap_harness.running.matrix import run_matrix
from stopgap_harness.running.pool import Pool
from stopgap_harness.targets.releases import PINNED
from stopgap_harness.tracking import fixes
from stopgap_harness.tracking.fault_finder import Fault, FaultFinder
from stopgap_harness.tracking.fixes import Causes


@dataclass(frozen=True)
class GateEdit:
    patch: str
    package: str
    old: str
    new: str


@dataclass(frozen=True)
class News:
    releases: list[str]
    can_go: dict[str, str] = field(default_factory=dict)  # With the requirement that lets each go.
    gate_edits: list[GateEdit] = field(default_factory=list)
    # Each scenario, with the releases that violate it.
    regressed: dict[str, list[str]] = field(default_factory=dict)
    caused_by: dict[str, Causes] = field(default_factory=dict)  # For each of those.


async def watch(pool: Pool, releases: Sequence[str]) -> tuple[Assessment, News]:
    """Takes the newest pinned release and all later ones."""
    targets = pool.plan.targets(releases)
    run = await run_matrix(pool, targets, pool.prepare(targets))
    assessment, finder = assess(run), FaultFinder(pool)
    finder.take_in(run, [*map(Fault.of, run.patches), *map(Fault.of, run.scenarios)])
    news = news_in(assessment)
    fixed = [Fault.of(patch) for patch in run.patches if patch.id in news.can_go]
    names = {release: release for release in releases}
    for fault, stretch in (await fixes.stretches(finder, fixed, names)).items():
        causes = await fixes.causes_of_fix(finder, fault, stretch)
        news.can_go[fault.id] = fixes.requirement(causes)
        if fault.package not in causes:  # Its gate speaks of a package that did not change it.
            news.gate_edits[:] = [each for each in news.gate_edits if each.patch != fault.id]
    for fault in (Fault.of(each) for each in run.scenarios if each.id in news.regressed):
        first = news.regressed[fault.id][0]
        before = await finder.look(releases[releases.index(first) - 1], fault)
        after = await finder.look(first, fault)
        news.caused_by[fault.id] = await fixes.causes_of_change(finder, fault, before, after, first)
    return assessment, news


def news_in(assessment: Assessment) -> News:
    """What the run alone says, before anyone has asked which package did it."""
    run = assessment.run
    pinned, *later = run.targets_by_release()
    news = News([target.id for target in later])
    for patch in run.patches:
        if requirement := assessment.advice[patch.id].drop_when:
            news.can_go[patch.id] = requirement
        if patch.feature or is_unproven(run, patch):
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
