"""Why a patch may have to stay although its scenarios hold on stock."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from packaging.version import InvalidVersion, Version

from stopgap_harness.records.comparisons import InputComparison, Kind
from stopgap_harness.records.runs import STOCK, Arm, PatchInfo, Run, ScenarioInfo, Target
from stopgap_harness.targets.releases import PINNED


def unseen_fault(
    run: Run, patch: PatchInfo, target: Target, comparison: InputComparison | None
) -> str | None:
    """What keeps this run from showing that the fault is gone on the target."""
    stock = run.results_of(target, patch.baseline)
    for scenario in run.scenarios_of(patch):
        if stock[scenario.id].outcome == "not_applicable" and _has_shown(run, scenario, target):
            return f"{scenario.id}, which shows its fault elsewhere, does not apply here"
    is_probed = not (patch.is_own or (target.kind == "release" and target.id in PINNED))
    probes_doubt = (
        "its probe still finds the fault" if is_probed and patch.id in target.gates_on else None
    )
    if comparison is None:
        return probes_doubt
    if comparison.error:
        return f"its generated inputs could not be run: {comparison.error}"
    if not comparison.inputs:
        return "none of its generated inputs applies here"
    kinds: tuple[Kind, ...] = ("mended", "undecided", "unmended", "unchecked")
    return next(filter(None, map(comparison.describe, kinds)), probes_doubt)


def later_faults(run: Run, patch: PatchInfo, target: Target) -> list[str]:
    """Whoever requires this release or a later one may get these, which have the fault."""
    if target.kind != "release":
        return []
    scenarios, tested = run.scenarios_of(patch), {each.id for each in run.targets}
    seen = [
        other.id
        for other in run.targets_by_release()
        if not _is_before(other, target)
        if any(_violates(run, other, s, patch.baseline) for s in scenarios)
        or any(test.shows == "fault" for test in run.tests_of(other, patch))
    ]
    pinned = declared_after(scenarios, target.id, target.version_of)
    return seen + [release for release in pinned if release not in tested]


def declared_after(
    scenarios: Sequence[ScenarioInfo], release: str, version_of: Callable[[str], str | None]
) -> list[str]:
    """The later pinned releases that are declared to have a fault that this one lacks."""
    # A declaration that is wrong about this release says nothing of later ones.
    declared = [s for s in scenarios if not s.is_declared_faulty(version_of(s.package))]
    return [
        later
        for later, mlx in PINNED.items()
        if Version(later) > Version(release)
        if any(s.is_declared_faulty({"mlx-lm": later, "mlx": mlx}.get(s.package)) for s in declared)
    ]


def _has_shown(run: Run, scenario: ScenarioInfo, target: Target) -> bool:
    """Whether the fault is known on code that is no newer than the target."""
    if target.kind == "release" and scenario.faulty_in and not scenario.begins_after(target):
        return True
    earlier = [other for other in run.targets_by_release() if not _is_before(target, other)]
    return any(_violates(run, other, scenario) for other in earlier)


def _violates(run: Run, target: Target, scenario: ScenarioInfo, arm: Arm = STOCK) -> bool:
    result = run.results_of(target, arm).get(scenario.id)
    return result is not None and result.outcome == "violated"


def _is_before(one: Target, other: Target) -> bool:
    """By the version that each gives itself. Without one, it could be either."""
    with suppress(InvalidVersion):
        return Version(one.mlx_lm or "") < Version(other.mlx_lm or "")
    return False
