"""Runs inputs in one arm, in as many workers as that takes."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from stopgap_harness.records.runs import GATED, STOCK, Arm, PatchInfo
from stopgap_harness.running.arms import ending_of
from stopgap_harness.running.pool import Pool
from stopgap_harness.running.supervisor import Worker
from stopgap_harness.running.unreached import Reached, joined
from stopgap_harness.targets.environments import Testable
from stopgap_harness.wire.jobs import Observing
from stopgap_harness.wire.observations import Drawn, Observation


@dataclass(frozen=True)
class Side:
    """One side of a comparison: a patch on or off, alone or among all of ours."""

    patch: PatchInfo | None = None
    is_on: bool = False
    among_ours: bool = False
    kept_off: Sequence[str] = ()  # What its installer's other patches replace.

    @property
    def arm(self) -> Arm:
        if self.patch is None:
            return GATED if self.among_ours else STOCK
        if self.is_on and not self.kept_off:
            return Arm("forced", self.patch.id)
        return Arm("off", self.patch.id) if self.among_ours else self.patch.baseline

    def work(self) -> dict[str, Any]:
        """The fields of its `Job`."""
        work: dict[str, Any] = {"among_ours": self.among_ours}
        if (patch := self.patch) and patch.install:
            is_installed = self.is_on or patch.baseline != STOCK
            work["installers"] = {patch.id: patch.install} if is_installed else {}
            own = patch.replaced_names if is_installed and not self.is_on else ()
            work["followed"] = [*own, *self.kept_off]
        return work


@dataclass
class Observed:
    inputs: list[Drawn] = field(default_factory=list)
    observations: list[Observation] = field(default_factory=list)
    failure: str | None = None  # Why it got to no input.
    reached: Reached = field(default_factory=dict)
    configs: dict[str, Any] = field(default_factory=dict)  # Of the models that it built.


async def observe(pool: Pool, target: Testable, side: Side, task: Observing) -> Observed:
    """If an input crashes the worker, record it as wrong and resume after it."""
    seen = Observed(list(task.inputs))
    async with pool.slots:
        while task.searches or task.to_simplify or len(seen.observations) < len(seen.inputs):
            if rest := seen.inputs[len(seen.observations) :]:
                task = replace(task, inputs=rest, imports_elsewhere=rest[0].needs_import_elsewhere)
            with pool.worker(
                target, side.arm, observing=asdict(task), on_one_core=True, **side.work()
            ) as worker:
                await worker.follow()
            if "inputs" not in worker.latest:
                return Observed(failure=ending_of(worker))
            seen.inputs = seen.inputs or [Drawn(**each) for each in worker.latest["inputs"]]
            _take_in(seen, worker)
            task = replace(task, searches=(), to_simplify=None)
    return seen


def _take_in(seen: Observed, worker: Worker) -> None:
    seen.observations += [
        _unless_starved(Observation(**e), worker) for e in worker.sent("observation")
    ]
    seen.reached = joined([seen.reached, worker.latest.get("reached", {})])
    seen.configs |= worker.latest.get("configs", {})
    if worker.trouble and len(seen.observations) < len(seen.inputs):
        if worker.ending == "crashed":
            seen.observations.append(Observation("wrong", broken={"runs": worker.trouble}))
        else:
            seen.observations.append(Observation("error", detail=worker.trouble))


def _unless_starved(seen: Observation, worker: Worker) -> Observation:
    shortage = seen.broken and worker.shortage("\n".join(seen.broken.values()))
    return Observation("error", detail=shortage) if shortage else seen


def pairs_of(one: Observed, other: Observed) -> Sequence[tuple[Drawn, Observation, Any]]:
    """The second observation is None if that side could not be run."""
    if one.failure:
        return []
    theirs = [None] * len(one.inputs) if other.failure else other.observations
    return list(zip(one.inputs, one.observations, theirs, strict=True))
