"""Runs one arm on one target, in as many workers as it takes for every scenario to get a result."""

from collections.abc import Mapping, Sequence
from typing import Any

from stopgap_harness.records.runs import STOCK, Arm, Changes, Result, ScenarioInfo
from stopgap_harness.running.pool import Pool
from stopgap_harness.running.supervisor import Worker
from stopgap_harness.targets.environments import Testable

# By scenario, the fields of its result that a worker gives.
Fates = dict[str, dict[str, Any]]


async def run_arm(
    pool: Pool,
    target: Testable,
    arm: Arm,
    scenarios: Sequence[ScenarioInfo],
    installers: Mapping[str, str] | None = None,
    kept_off: Sequence[str] = (),
) -> list[Result]:
    """`installers` are the project's own patches for this arm, by id."""
    # A server, an interpreter or a project's code could have changed without our knowing.
    has_own_code = bool(installers) or _has_own_patches(pool) or any(each.own for each in scenarios)
    is_repeatable = target.setup().has_our_mlx and not has_own_code
    subject = [target.id, target.python, target.setup(), pool.plan.device, pool.variables(target)]
    entry = pool.journal.entry_for([pool.workspace.digest, *subject, arm, scenarios])
    if is_repeatable and (finished := pool.journal.recall(entry)):
        pool.facts[target.id] |= finished[1]
        return finished[0]
    fates: Fates = {}
    async with pool.slots:
        while pending := [scenario for scenario in scenarios if scenario.id not in fates]:
            # A project's own files can import anything, so they never share a worker with ours.
            alike = [each for each in pending if each.own == pending[0].own]
            share = alike[:1] if pool.plan.options.isolate else alike
            fates |= await _run_worker(pool, target, arm, share, installers or {}, kept_off)
    results = [Result(target.id, arm=arm.name, patch=arm.patch, **fates[s.id]) for s in scenarios]
    if is_repeatable:
        pool.journal.note(entry, (results, pool.facts[target.id]))
    return results


def _has_own_patches(pool: Pool) -> bool:
    return any(patch.is_own for patch in pool.plan.selection.patches)


async def _run_worker(
    pool: Pool,
    target: Testable,
    arm: Arm,
    scenarios: Sequence[ScenarioInfo],
    installers: Mapping[str, str],
    kept_off: Sequence[str],
) -> Fates:
    """Return the fate of at least one of the scenarios."""
    files = {each.id: pool.file_of(each) for each in scenarios}
    with pool.worker(
        target,
        arm,
        scenario_files=files,
        http_only=all(each.http and not each.own for each in scenarios),
        installers=installers,
        followed=kept_off,
        watch_changes=scenarios[0].own if arm == STOCK else _has_own_patches(pool),
        on_one_core=not pool.plan.weights,  # Real weights may use several.
    ) as worker:
        await worker.follow()
    note_installation(pool, target, arm, worker)
    return _fates(worker, list(files), scenarios[0].own)


def note_installation(pool: Pool, target: Testable, arm: Arm, worker: Worker) -> None:
    """Keep what the arm's one patch changed, or why it could not be installed."""
    facts = pool.facts[target.id]
    if arm.name == "forced" and (seen := worker.latest.get("changes")) is not None:
        changes = Changes(**{key: tuple(names) for key, names in seen.items()})
        facts.setdefault("changes", {})[arm.patch] = changes
    if arm.patch and worker.latest.get("installing"):
        cause = worker.latest.get("cause") or ending_of(worker)
        facts.setdefault("install_errors", {})[arm.patch] = cause


def _fates(worker: Worker, asked: list[str], are_own: bool) -> Fates:
    results = {e["scenario"]: _unless_starved(e, worker, are_own) for e in worker.sent("result")}
    missing = [id for id in asked if id not in results]
    lost = [id for id in worker.latest.get("at_stake", asked) if id in missing]
    if not lost and (worker.is_done or not results):
        lost = missing  # Another worker would get no further.
    failure: dict[str, Any] = {"outcome": "error", "detail": ending_of(worker), "log": worker.log()}
    failure["outside_trouble"] = worker.ending == "starved"
    return results | {id: {"scenario": id, **failure} for id in lost}


def _unless_starved(fate: dict[str, Any], worker: Worker, is_own: bool) -> dict[str, Any]:
    if fate["outcome"] not in ("violated", "error"):
        return fate
    may_be_planted = is_own and fate["outcome"] == "violated"  # To see that it is handled.
    if shortage := worker.shortage("" if may_be_planted else fate["detail"]):
        return fate | {"outcome": "error", "detail": shortage, "outside_trouble": True}
    return fate


def ending_of(worker: Worker) -> str:
    ending, last_words = worker.trouble or "pytest did not run it", worker.last_words()
    if worker.ending == "starved":
        return ending
    if installing := worker.latest.get("installing"):
        last_words = worker.latest.get("cause") or last_words
        ending += f" while installing {installing}: {last_words}".removesuffix(": ")
    elif last_words and "at_stake" not in worker.latest:
        ending += f" before any scenario: {last_words}"
    if worker.latest.get("starting") == "metal":
        ending += ". Metal does not answer here; --device cpu runs without it"
    return ending
