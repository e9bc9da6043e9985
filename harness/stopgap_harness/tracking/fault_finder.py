"""Says whether a fault is there on a target, by the same verdicts that a run gives."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from stopgap_harness.errors import StopgapError
from stopgap_harness.judging.verdicts import fault_on, verdict_on
from stopgap_harness.project.catalog import Catalog
from stopgap_harness.records.catalog import STOCK, PatchInfo, ScenarioInfo
from stopgap_harness.records.runs import Run
from stopgap_harness.records.targets import Target
from stopgap_harness.running.matrix import run_matrix
from stopgap_harness.running.pool import Pool
from stopgap_harness.targets.environments import Testable

State = Literal["gone", "present", "not_applicable", "unclear"]

_STATES: dict[str, State] = {
    "holds": "gone",
    "violated": "present",
    "not_applicable": "not_applicable",
    "error": "unclear",
}


@dataclass(frozen=True)
class Fault:
    """What a patch mends, or what one scenario shows."""

    id: str
    scenarios: tuple[str, ...]
    links: tuple[str, ...]
    package: str
    patch: PatchInfo | None = None

    @classmethod
    def of(cls, subject: PatchInfo | ScenarioInfo) -> "Fault":
        if isinstance(subject, PatchInfo):
            links = subject.upstream_links
            return cls(subject.id, subject.scenarios, links, subject.package, subject)
        return cls(subject.id, (subject.id,), subject.links, subject.package)


@dataclass(frozen=True)
class Sighting:
    state: State
    why: str
    target: Testable | None = None
    mlx: str | None = None
    input: dict[str, Any] | None = None  # The smallest generated one on which stock is wrong.


@dataclass
class FaultFinder:
    pool: Pool
    # All that it has run. What one target has shown can keep a patch from going on another.
    run: Run = field(init=False)
    _looked: set[tuple[str, Fault]] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.run = self.pool.new_run([])

    async def look(self, where: str | Testable, fault: Fault) -> Sighting:
        return (await self.look_for_all(where, [fault]))[fault]

    async def look_for_all(
        self, where: str | Testable, faults: Sequence[Fault]
    ) -> dict[Fault, Sighting]:
        try:
            target = self.pool.plan.names.target(where) if isinstance(where, str) else where
        except StopgapError as error:
            return dict.fromkeys(faults, Sighting("unclear", str(error)))
        if new := [fault for fault in faults if (target.id, fault) not in self._looked]:
            ids = {id for fault in new for id in fault.scenarios}
            scenarios = tuple(s for s in self.pool.plan.project.catalog.scenarios if s.id in ids)
            pool = self.pool.only(Catalog(tuple(f.patch for f in new if f.patch), scenarios))
            self.take_in(await run_matrix(pool, [target], pool.prepare([target])), new)
        described = self.run.target(target.id)
        return {
            fault: replace(self._sighting(described, fault), target=target, mlx=described.mlx)
            for fault in faults
        }

    def take_in(self, run: Run, faults: Sequence[Fault]) -> None:
        self._looked |= {(target.id, fault) for target in run.targets for fault in faults}
        named: dict[str, Any] = {
            key: tuple({e.id: e for e in (*getattr(self.run, key), *getattr(run, key))}.values())
            for key in ("targets", "patches", "scenarios")
        }
        found: dict[str, Any] = {
            key: getattr(self.run, key) + getattr(run, key)
            for key in ("results", "supporting_results", "comparisons", "tests")
        }
        self.run = replace(self.run, **named, **found)

    def _sighting(self, target: Target, fault: Fault) -> Sighting:
        run, patch = self.run, fault.patch
        results = run.results_of(target, patch.baseline if patch else STOCK)
        if patch is None:
            return Sighting(_STATES[results[fault.id].outcome], results[fault.id].detail)
        verdict, evidence = verdict_on(run, patch, target), fault_on(run, patch, target)
        if verdict.fault_gone:
            return Sighting("gone", verdict.reason)
        if evidence and (seen := evidence.fault):
            is_of_a_scenario = evidence.source == "scenario"
            why = f"{seen.case}: {seen.detail}" if is_of_a_scenario else verdict.reason
            return Sighting("present", why, input=seen.input)
        for result in (results[id] for id in patch.scenarios if id in results):
            if result.outcome == "error":
                return Sighting("unclear", f"{result.scenario}: {result.detail}")
        return Sighting(_STATES.get(verdict.verdict, "unclear"), verdict.reason)
