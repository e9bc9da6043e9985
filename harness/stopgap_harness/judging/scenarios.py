"""The evidence of a patch's scenarios, and of the generated inputs that go with them."""

from collections.abc import Iterator
from dataclasses import dataclass

from stopgap_harness.judging import inputs
from stopgap_harness.judging.evidence import Evidence, Fault
from stopgap_harness.judging.rules import Shows
from stopgap_harness.records.catalog import STOCK, Arm, PatchInfo, ScenarioInfo
from stopgap_harness.records.runs import Outcome, Result, Run
from stopgap_harness.records.targets import Target
from stopgap_harness.targets.releases import PINNED

_FAILURES = ("violated", "error")


@dataclass
class _Outcomes:
    run: Run
    patch: PatchInfo
    target: Target

    def __post_init__(self) -> None:
        arms = self.patch.baseline, Arm("forced", self.patch.id)
        self.off, self.on = (self.run.results_of(self.target, arm) for arm in arms)
        self.unpatched = "with the patch off" if self.patch.replaces else "on stock"

    def where(self, off: Outcome | None) -> list[str]:
        """The scenarios that end so without the patch. None stands for not run."""
        return [id for id in self.patch.scenarios if _outcome(self.off.get(id)) == off]

    def patched(self, id: str) -> Outcome | None:
        return _outcome(self.on.get(id))

    @property
    def failing(self) -> list[str]:
        return [id for id in self.patch.scenarios if self.patched(id) in _FAILURES]


def _outcome(result: Result | None) -> Outcome | None:
    return result.outcome if result else None


def from_scenarios(run: Run, patch: PatchInfo, target: Target) -> Iterator[Evidence]:
    seen = _Outcomes(run, patch, target)
    for id in seen.where("holds"):
        if seen.patched(id) not in ("holds", None):
            yield _shows("harm", f"{id} holds {seen.unpatched} and fails with the patch")
    found = [*_of_the_fault(seen)]
    if patch.feature:
        yield from (each for each in found if each.shows == "harm")
        yield _of_a_feature(seen, found[0])
    else:
        yield from found
    # Inputs can overrule scenarios that agree, and cannot stand in for those that say nothing.
    comparison, lead = run.comparison(target, patch), found[0].shows
    if comparison and lead in ("mended fault", "no fault"):
        beside = inputs.beside_scenarios(comparison)
        yield from (each for each in beside if each.shows == "harm" or not patch.feature)
    is_probed = not (patch.is_own or (target.kind == "release" and target.id in PINNED))
    if lead == "no fault" and is_probed and patch.id in target.gates_on:
        yield Evidence("setup", "doubt", "its probe still finds the fault")


def _of_the_fault(seen: _Outcomes) -> Iterator[Evidence]:
    """The first speaks for all scenarios. One can show a fault, and only all can show none."""
    violated, unpatched = seen.where("violated"), seen.unpatched
    untried = [id for id in violated if seen.patched(id) is None]
    unmended = seen.failing + [id for id in violated if seen.patched(id) == "not_applicable"]
    fault = Fault(violated[0], seen.off[violated[0]].detail) if violated else None
    if errors := seen.where("error"):
        yield _shows("gap", f"{errors[0]} ended in an error {unpatched}", fault)
    elif fault and unmended:
        yield _shows("unmended fault", f"{unmended[0]} does not hold with the patch", fault)
    elif untried:
        yield _shows("gap", f"{untried[0]} was not run with the patch", fault)
    elif fault:
        reason = f"{fault.case} is violated {unpatched} and holds with the patch"
        yield _shows("mended fault", reason, fault)
    elif left_out := seen.where(None):
        count = len(seen.patch.scenarios)
        yield _shows("gap", f"{len(left_out)} of its {count} scenarios were not run")
    elif holding := seen.where("holds"):
        reason = f"{len(holding)} of its scenarios apply, and all hold {unpatched}"
        yield _shows("no fault", reason)
        yield from _despite_holding(seen)
    else:
        is_on = seen.patch.is_own and seen.patch.id in seen.target.gates_on
        yield _shows(
            "on but untried" if is_on else "does not apply", "none of its scenarios applies"
        )


def _despite_holding(seen: _Outcomes) -> Iterator[Evidence]:
    run, patch, target = seen.run, seen.patch, seen.target
    for id in (each for each in seen.failing if each in seen.where("not_applicable")):
        yield _shows("harm", f"{id} does not apply {seen.unpatched} and fails with the patch")
    for each in run.scenarios_of(patch):
        if each.id in seen.where("not_applicable") and _has_shown(run, each, target):
            yield _shows(
                "doubt", f"{each.id}, which shows its fault elsewhere, does not apply here"
            )
        if each.may_fail_on(target):
            yield _shows("gap", f"{each.id} held, but may fail here on {target.device}")


def _of_a_feature(seen: _Outcomes, lead: Evidence) -> Evidence:
    """It has no fault to show, so all that counts is whether it could be tried."""
    is_untried = {each.outcome for each in seen.on.values()} == {"not_applicable"}
    if is_untried and lead.shows in ("on but untried", "does not apply"):
        return lead
    for id in seen.patch.scenarios:
        if id in seen.where("error") or seen.patched(id) == "error":
            return _shows("doubt", f"{id} ended in an error", lead.fault)
    found = "it harms none of the scenarios that ran" if seen.on else "its gate is off"
    return _shows("no fault", found, lead.fault)


def _has_shown(run: Run, scenario: ScenarioInfo, target: Target) -> bool:
    """Whether the fault is known on code that is no newer than the target."""
    if target.kind == "release" and scenario.faulty_in and not scenario.begins_after(target):
        return True
    earlier = (other for other in run.targets_by_release() if not target.is_before(other))
    return any(_outcome(run.results_of(t, STOCK).get(scenario.id)) == "violated" for t in earlier)


def _shows(what: Shows, reason: str, fault: Fault | None = None) -> Evidence:
    return Evidence("scenario", what, reason, fault)
