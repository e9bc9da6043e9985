"""Judges a project's patch that has no test: by the workloads, with it on and off."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations, count, starmap

from stopgap_harness.records.comparisons import InputComparison, Pair, agree
from stopgap_harness.records.runs import PatchInfo
from stopgap_harness.running.comparing import Comparison
from stopgap_harness.running.observing import Side, observe, pairs_of
from stopgap_harness.running.own_tests import can_install
from stopgap_harness.running.pool import Pool
from stopgap_harness.running.searches import Wanted
from stopgap_harness.running.slots import PLACE
from stopgap_harness.running.starts import searches_for, upstream_files
from stopgap_harness.running.unreached import Reached, joined, unreached_lines
from stopgap_harness.targets.environments import Testable
from stopgap_harness.wire.observations import Observation

# More than these get a short search first, so that a whole project is judged within minutes.
_FEW_PATCHES = 4


@dataclass
class Tried:
    """A patch on one target, with what a later target will ask of it."""

    target: Testable
    comparison: Comparison
    record: InputComparison
    names: Sequence[str]
    is_thorough: bool
    differing: list[Pair] = field(default_factory=list)
    reached: Reached = field(default_factory=dict)


async def try_each(pool: Pool, target: Testable, patches: Sequence[PatchInfo]) -> list[Tried]:
    done, is_thorough = count(1), pool.plan.options.compare or len(patches) <= _FEW_PATCHES

    async def try_in_turn(at: int, patch: PatchInfo) -> Tried | None:
        PLACE.set(PLACE.get() + at / len(patches))  # So that they finish one after another.
        tried = await _try_on_and_off(pool, target, patch, is_thorough)
        so_far, what = next(done), f"{target.id}: tried {patch.id}"
        pool.progress.bar(so_far, len(patches), what)
        pool.progress.milestone(f"{what} ({so_far} of {len(patches)})")
        return tried

    return [*filter(None, await asyncio.gather(*starmap(try_in_turn, enumerate(patches))))]


async def _try_on_and_off(
    pool: Pool, target: Testable, patch: PatchInfo, is_thorough: bool
) -> Tried | None:
    """None if it cannot be installed."""
    if not await can_install(pool, target, patch):
        return None
    began = time.monotonic()
    names = patch.replaced_names or pool.describe(target).changes[patch.id].in_force
    searches = searches_for(patch, names, target.code() / "mlx_lm", is_thorough)
    comparison = Comparison(pool, target, Wanted(patch, may_go=True, searches=searches))
    # The patch draws the inputs, since it may bring the architecture that they are for.
    task = replace(comparison.task, traced=[*map(str, pool.plan.project.pythonpath)], patched=names)
    on = await observe(pool, target, Side(patch, is_on=True), task)
    comparison.task = replace(comparison.task, configs=on.configs)
    off = await observe(pool, target, Side(patch), comparison.task.running(on.inputs))
    pairs = [Pair(*each, knows_no_fault=True) for each in pairs_of(off, on)]
    found = pairs + await comparison.among_ours_where_spoiled(pairs)
    differences = await comparison.differences(found)
    record = comparison.record(pairs, differences, began, on.failure or off.failure)
    is_real = {each.kind for each in differences} & {"mended", "undecided"}
    differing = [p for p in found if is_real and p.kind(patch.refuses) in ("mended", "undecided")]
    return Tried(target, comparison, record, names, is_thorough, differing, on.reached)


async def across_targets(pool: Pool, tried: Sequence[Tried]) -> list[InputComparison]:
    """Takes one patch on each target, the oldest first."""
    if any(a.differing and not b.record.differences for a, b in combinations(tried, 2)):
        tried = await asyncio.gather(*(_searched_thoroughly(pool, each) for each in tried))
    # A line that mends a fault runs only where the fault is, so all targets count.
    theirs = [
        f for each in tried for f in upstream_files(each.names, each.target.code() / "mlx_lm")
    ]
    reached = joined(each.reached for each in tried)
    unreached = unreached_lines(reached, pool.plan.project.root, theirs) if reached else None

    async def finished(at: int, now: Tried) -> InputComparison:
        record = replace(now.record, unreached=unreached)
        earlier = next((each for each in reversed(tried[:at]) if each.differing), None)
        if record.differences or record.error or not earlier:
            return record
        return await _against_earlier(pool, now, earlier, record)

    return await asyncio.gather(*(finished(at, each) for at, each in enumerate(tried)))


async def _searched_thoroughly(pool: Pool, tried: Tried) -> Tried:
    """A short search can show that a patch is needed, and never that it can go."""
    if tried.is_thorough:
        return tried
    patch = tried.comparison.wanted.patch
    pool.progress.doing(f"{tried.target.id}: a wider search, since {patch.id} may go")
    again = await _try_on_and_off(pool, tried.target, patch, is_thorough=True)
    assert again, "it was installed before"
    return again


async def _against_earlier(
    pool: Pool, now: Tried, earlier: Tried, record: InputComparison
) -> InputComparison:
    """Whether stock now does by itself what the patch did there."""
    patch, left = now.comparison.wanted.patch, list[Pair]()
    task = replace(now.comparison.task, configs=earlier.comparison.task.configs)
    spoiled = list[Pair]()  # Perhaps by another fault, so they run again with ours mended.
    for among_ours in (False, True):
        before = [pair for pair in earlier.differing if pair.among_ours == among_ours] + spoiled
        inputs = task.running([pair.drawn for pair in before])
        stock = await observe(pool, now.target, Side(patch, False, among_ours), inputs)
        if stock.failure:
            return replace(record, error=stock.failure)
        for pair, seen in zip(before, stock.observations, strict=True):
            if _is_taken_over(pair, seen):
                continue
            if _is_wrong_anew(pair, seen) and not among_ours:
                spoiled.append(pair)
            else:
                left.append(replace(pair, stock=seen))
    differences = (left[0].summary("unmended", len(left)),) if left else ()
    earlier_ones = {"earlier": earlier.target.id, "earlier_inputs": len(earlier.differing)}
    return replace(record, differences=differences, **earlier_ones)  # type: ignore[arg-type]


def _is_taken_over(before: Pair, now: Observation) -> bool:
    patched = before.patched
    if patched is None or now.kind in ("error", "not_applicable"):
        return False
    if mended := before.stock.broken.keys() - patched.broken.keys():
        return not mended & now.broken.keys()
    return now.broken.keys() <= patched.broken.keys() and agree(now.answer, patched.answer)


def _is_wrong_anew(before: Pair, now: Observation) -> bool:
    """The patch mended a crash, which is gone, and the session now runs into something else."""
    had_crashed = before.stock.kind == "wrong" and before.stock.answer is None
    return had_crashed and now.kind == "wrong" and now.answer is not None
