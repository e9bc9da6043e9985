"""Gives every scenario a result on one side, from a worker or from the store."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from stopgap_harness.records.catalog import STOCK, ScenarioInfo
from stopgap_harness.records.runs import Result
from stopgap_harness.records.targets import Changes
from stopgap_harness.running.pool import Pool
from stopgap_harness.running.remembered import NO_ENTRY, Entry
from stopgap_harness.running.runner import Ran, run_cases
from stopgap_harness.running.sides import Side
from stopgap_harness.running.supervisor import Worker
from stopgap_harness.wire.jobs import Work


@dataclass
class _Kept:
    results: dict[str, Result] = field(default_factory=dict)
    facts: dict[str, Any] = field(default_factory=dict)  # Of the target.
    changes: Changes | None = None


async def run_arm(pool: Pool, side: Side, scenarios: Sequence[ScenarioInfo]) -> list[Result]:
    results: dict[str, Result] = {}
    # A project's own files can import anything, so they never share a worker with ours.
    for are_own in (False, True):
        if alike := [each for each in scenarios if each.own == are_own]:
            results |= await _results_of(pool, side, alike)
    return [results[each.id] for each in scenarios]


def work_of(pool: Pool, side: Side, scenarios: Sequence[ScenarioInfo]) -> Work:
    are_own = any(each.own for each in scenarios)
    has_own_patches = any(patch.is_own for patch in pool.plan.selection.patches)
    return Work(
        "scenarios",
        {each.id: pool.file_of(each) for each in scenarios},
        has_own_code=are_own,
        http_only=all(each.http for each in scenarios) and not are_own,
        watch_changes=are_own if side.arm == STOCK else has_own_patches,
        on_one_core=not pool.plan.weights,  # Real weights may use several.
    )


async def _results_of(
    pool: Pool, side: Side, scenarios: Sequence[ScenarioInfo]
) -> dict[str, Result]:
    target, are_own, work = side.target, scenarios[0].own, work_of(pool, side, scenarios)
    entry = NO_ENTRY if are_own or side.installers else _entry_for(pool, side, work)
    kept = entry.read(_Kept) or _Kept()
    pool.store.reused[target.id] += len(kept.results)
    pool.facts[target.id] |= kept.facts
    _note_changes(pool, side, kept.changes)
    pending = [each.id for each in scenarios if each.id not in kept.results]
    ran = await run_cases(pool, side, work, pending, one_each=pool.plan.options.isolate)
    results = kept.results | {id: _result(side, id, ran, are_own) for id in pending}
    for worker in ran.workers:
        kept.changes = note_installation(pool, side, worker) or kept.changes
    if pending:
        described = pool.describe(target)
        sure = [s.id for s in scenarios if not s.may_fail_on(described)]
        kept.results = {id: results[id] for id in sure if results[id].outcome != "error"}
        kept.facts |= {key: value for facts in ran.sent("facts") for key, value in facts.items()}
        entry.write(kept)
    return results


def _entry_for(pool: Pool, side: Side, work: Work) -> Entry:
    digests = pool.store.digests
    only = side.arm.patch if side.arm.name == "forced" and not side.among_ours else None
    patches = None if side.arm == STOCK else digests.of_patches(only)
    scenarios = [*work.task], digests.of_scenarios(work.task.values()), work.watch_changes
    return pool.store.entry_for(pool.plan, side.target, side.arm, patches, scenarios)


def note_installation(pool: Pool, side: Side, worker: Worker) -> Changes | None:
    """Keep what the arm's one patch changed, or why it could not be installed."""
    if side.arm.patch and worker.latest.get("installing"):
        cause = worker.latest.get("cause") or worker.account()
        pool.facts[side.target.id].setdefault("install_errors", {})[side.arm.patch] = cause
    if (seen := worker.latest.get("changes")) is None:
        return None
    _note_changes(pool, side, changes := Changes(**{key: (*names,) for key, names in seen.items()}))
    return changes


def _note_changes(pool: Pool, side: Side, changes: Changes | None) -> None:
    if changes and side.arm.name == "forced":
        pool.facts[side.target.id].setdefault("changes", {})[side.arm.patch] = changes


def _result(side: Side, scenario: str, ran: Ran, is_own: bool) -> Result:
    where = side.target.id, scenario, side.arm.name, side.arm.patch
    if loss := ran.losses.get(scenario):
        is_starved = loss.ending == "starved"
        return Result(*where, "error", loss.cause, log=loss.log, outside_trouble=is_starved)
    fate = ran.results[scenario]
    if fate["outcome"] in ("violated", "error"):
        may_be_planted = is_own and fate["outcome"] == "violated"  # To see that it is handled.
        if shortage := ran.workers[-1].shortage("" if may_be_planted else fate["detail"]):
            fate = fate | {"outcome": "error", "detail": shortage, "outside_trouble": True}
    return Result(*where, **fate)
