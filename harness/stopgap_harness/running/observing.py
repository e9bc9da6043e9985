"""Runs generated inputs on one side."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from stopgap_harness.running.pool import Pool
from stopgap_harness.running.runner import Ran, run_cases, run_cases_once
from stopgap_harness.running.sides import Side
from stopgap_harness.running.steps import Reached
from stopgap_harness.wire.jobs import Observing, Work
from stopgap_harness.wire.observations import Drawn, Observation
from stopgap_harness.wire.steps import Following


@dataclass
class Observed:
    inputs: list[Drawn] = field(default_factory=list)
    observations: list[Observation] = field(default_factory=list)
    failure: str | None = None  # Why a worker got to no input.
    does_not_fit: bool = False  # That is since a patch raised as it was installed.
    reached: Reached = field(default_factory=Reached)
    configs: dict[str, Any] = field(default_factory=dict)  # Of the models that it built.


def work_for(task: Observing, following: Following | None = None) -> Work:
    followed = asdict(following) if following else None
    return Work("inputs", asdict(task), task.has_own_code, on_one_core=True, following=followed)


async def observe(
    pool: Pool,
    side: Side,
    task: Observing,
    inputs: Sequence[Drawn] | None = None,
    following: Following | None = None,
    is_shared: bool = False,
) -> Observed:
    """With no `inputs`, the worker draws them as the task says.

    What `is_shared` is run once for all who ask: it cannot show that a difference repeats.
    """
    task = task if inputs is None else replace(task, searches=(), to_simplify=None)
    work = work_for(task, following)
    given = None if inputs is None else [Drawn(e.workload, e.input).as_case() for e in inputs]
    ran = await (run_cases_once if is_shared else run_cases)(pool, side, work, given)
    failure = None
    if ran.cases is None or not all(each.was_running for each in ran.losses.values()):
        failure = (worker := ran.workers[-1]).account()
        is_the_patch = worker.latest.get("installing") or worker.latest.get("does_not_fit")
        if is_the_patch and worker.ending == "exited":
            return Observed(failure=failure, does_not_fit=True)
        pool.store.errors[side.target.id] += 1
    cases = given or ran.cases or []
    observations = [_observation(ran, each) for each in cases]
    pool.store.errors[side.target.id] += sum(each.kind == "error" for each in observations)
    configs = {arch: config for each in ran.sent("configs") for arch, config in each.items()}
    drawn = [*(inputs or map(Drawn.of_case, cases))]
    return Observed(drawn, observations, failure, reached=Reached.of(ran), configs=configs)


def _observation(ran: Ran, case: str) -> Observation:
    if loss := ran.losses.get(case):
        if loss.ending == "crashed" and loss.was_running:
            return Observation("wrong", broken={"runs": loss.cause})
        return Observation("error", detail=loss.cause)
    seen = Observation(**ran.results[case])
    shortage = seen.broken and ran.workers[-1].shortage("\n".join(seen.broken.values()))
    return Observation("error", detail=shortage) if shortage else seen


def pairs_of(one: Observed, other: Observed) -> Sequence[tuple[Drawn, Observation, Any]]:
    """The second observation is None if that side's patch cannot be installed."""
    if not one.inputs:
        return []
    theirs = [None] * len(one.inputs) if other.does_not_fit else other.observations
    return list(zip(one.inputs, one.observations, theirs, strict=True))
