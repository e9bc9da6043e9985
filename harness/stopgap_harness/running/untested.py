"""Judges a project's patch that has no test: by the workloads, with it on and off."""

import asyncio
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import count, starmap
from operator import or_

from stopgap_harness.records.catalog import PatchInfo
from stopgap_harness.records.comparisons import Difference, InputComparison, Pair, agree
from stopgap_harness.running.comparing import Comparison
from stopgap_harness.running.following import following_of
from stopgap_harness.running.observing import Observed, observe, pairs_of
from stopgap_harness.running.own_tests import can_install
from stopgap_harness.running.pool import Pool
from stopgap_harness.running.searches import Depth, Wanted
from stopgap_harness.running.sides import Side
from stopgap_harness.running.slots import PLACE
from stopgap_harness.running.starts import starts_for
from stopgap_harness.running.steps import Reached, unreached_in
from stopgap_harness.running.upstreams_code import statements_under
from stopgap_harness.targets.environments import Testable
from stopgap_harness.wire.observations import NOT_TAKEN, Observation

_FEW_PATCHES = 4  # Up to so many, there is time to search each thoroughly at once.


@dataclass
class Tried:
    """A patch on one target, with what a later target will ask of it."""

    comparison: Comparison
    record: InputComparison
    names: Sequence[str]
    on: Observed
    differing: list[Pair] = field(default_factory=list)

    @property
    def target(self) -> Testable:
        return self.comparison.target


async def try_each(pool: Pool, target: Testable, patches: Sequence[PatchInfo]) -> list[Tried]:
    done, has_time = count(1), pool.plan.options.compare or len(patches) <= _FEW_PATCHES

    async def try_in_turn(at: int, patch: PatchInfo) -> Tried | None:
        PLACE.set(PLACE.get() + at / len(patches))  # So that they finish one after another.
        tried = await _try_on_and_off(pool, target, patch, "thorough" if has_time else "short")
        so_far, what = next(done), f"{target.id}: tried {patch.id}"
        pool.progress.bar(so_far, len(patches), what)
        pool.progress.milestone(f"{what} ({so_far} of {len(patches)})")
        return tried

    return [*filter(None, await asyncio.gather(*starmap(try_in_turn, enumerate(patches))))]


async def _try_on_and_off(
    pool: Pool, target: Testable, patch: PatchInfo, depth: Depth
) -> Tried | None:
    """None if it cannot be installed."""
    if not await can_install(pool, target, patch):
        return None
    began = time.monotonic()
    names = patch.replaced_names or pool.describe(target).changes[patch.id].in_force
    starts, following = (
        starts_for(patch, names, target.code() / "mlx_lm"),
        following_of(pool, patch, names),
    )
    # Every step is tried only on a patch that a short search reaches, unless --compare asks.
    depths: list[Depth] = [depth] if pool.plan.options.compare else ["short", depth]
    for each in dict.fromkeys(depths):
        comparison = Comparison(pool, target, Wanted(patch, True, each, starts))
        # The patch draws the inputs, since it may bring the architecture that they are for.
        on = await observe(
            pool, comparison.side(True), comparison.task, None, following, is_shared=True
        )
        if on.reached.functions and not on.reached.marks and not on.failure:
            record = comparison.record([], (), began, None)
            return Tried(comparison, record, names, on)
    comparison.task = replace(comparison.task, configs=on.configs)
    off = await observe(pool, comparison.side(False), comparison.task, on.inputs, is_shared=True)
    pairs = [Pair(*each, patch_has_no_test=True) for each in pairs_of(off, on)]
    found = pairs + await comparison.among_ours_where_spoiled(pairs)
    differences = await comparison.differences(found)
    if not differences and (alone := await _mended_alone(comparison, on)):
        comparison, found = alone
        differences = await comparison.differences(found)
    failure = on.failure or (off.failure and f"with it off, {off.failure}")
    record = comparison.record(pairs, differences, began, failure)
    is_real = {each.kind for each in differences} & {"mended", "undecided"}
    differing = [p for p in found if is_real and p.kind(patch.refuses) in ("mended", "undecided")]
    differing = _preferring(differing, lambda p: p.patched and p.patched.kind != "not_applicable")
    # In a narrow type, another release may round otherwise for reasons of its own.
    differing = _preferring(differing, lambda p: not p.drawn.is_narrow or p.stock.broken)
    return Tried(comparison, record, names, on, differing)


def _preferring(pairs: list[Pair], is_preferred: Callable[[Pair], object]) -> list[Pair]:
    return [*filter(is_preferred, pairs)] or pairs


async def _mended_alone(
    comparison: Comparison, on: Observed
) -> tuple[Comparison, list[Pair]] | None:
    """Two patches of one installer may mend the same fault, so that neither is missed when off."""
    pool, target, patch = comparison.pool, comparison.target, comparison.wanted.patch
    others = [p for p in pool.plan.project.catalog.patches if p.install == patch.install]
    # Upstream's own code cannot miss a module that only the project has.
    theirs = [name for each in others for name in each.replaces if ":" in name]
    names = [name.replace(":", ".") for name in theirs if name not in patch.replaces]
    if not (names and on.reached.marks) or patch.takes or not patch.replaces:
        return None
    stock = await observe(pool, Side(target), comparison.task, on.inputs)
    covered = [
        pair.drawn for pair in comparison.of_kind([*starmap(Pair, pairs_of(stock, on))], "mended")
    ]
    alone = replace(comparison, kept_off=names)
    alone.task = comparison.task
    mended = alone.of_kind(await alone.pairs(covered), "mended")
    return (alone, mended) if mended else None


async def across_targets(
    pool: Pool, tried: Sequence[Tried], has_failed_a_test: bool
) -> list[InputComparison]:
    """Takes one patch on each target, the oldest first, but for those where a test needs it."""
    records = await _with_earlier_targets(pool, tried)
    # A short search can show that a patch is needed, and never that it can go.
    may_go = any((has_failed_a_test or each.earlier) and not each.differences for each in records)
    if not may_go or all(each.comparison.wanted.depth == "thorough" for each in tried):
        return records
    patch = tried[0].comparison.wanted.patch
    pool.progress.begin_slow(f"a wider search, since {patch.id} may go")
    again = (_try_on_and_off(pool, each.target, patch, "thorough") for each in tried)
    return await _with_earlier_targets(pool, [*filter(None, await asyncio.gather(*again))])


async def _with_earlier_targets(pool: Pool, tried: Sequence[Tried]) -> list[InputComparison]:
    # A line that mends a fault runs only where the fault is, so all targets count.
    reached = reduce(or_, (each.on.reached for each in tried), Reached())
    names = [name for each in tried for name in each.names]
    theirs = statements_under(names, reached, [each.target for each in tried])
    unreached = unreached_in(reached, pool.plan.project.root, theirs)

    async def finished(at: int, now: Tried) -> InputComparison:
        record = replace(now.record, unreached=unreached)
        if lost := _no_longer_taken(tried[:at], now):
            differences = (lost, *record.differences)
            return replace(record, inputs=record.inputs + lost.count, differences=differences)
        earlier = next((each for each in reversed(tried[:at]) if each.differing), None)
        if record.differences or record.error or not earlier:
            return record
        return await _against_earlier(pool, now, earlier, record)

    return await asyncio.gather(*(finished(at, each) for at, each in enumerate(tried)))


def _no_longer_taken(earlier: Sequence[Tried], now: Tried) -> Difference | None:
    """To refuse a model is harm only if the installer took it on an earlier target."""
    taken = [
        drawn
        for each in earlier
        for drawn, seen in zip(each.on.inputs, each.on.observations, strict=True)
        if seen.kind == "right"
    ]
    found = zip(now.on.inputs, now.on.observations, strict=True)
    lost = [(drawn, seen) for drawn, seen in found if seen.answer == NOT_TAKEN and drawn in taken]
    if not lost:
        return None
    drawn, seen = lost[0]
    return Difference("harmed", len(lost), drawn.workload, drawn.input, "it loads", seen.detail)


async def _against_earlier(
    pool: Pool, now: Tried, earlier: Tried, record: InputComparison
) -> InputComparison:
    """Whether stock now does by itself what the patch did there."""
    left = list[Pair]()
    task = replace(now.comparison.task, configs=earlier.comparison.task.configs)
    spoiled = list[Pair]()  # Perhaps by another fault, so they run again with ours mended.
    for among_ours in (False, True):
        before = [pair for pair in earlier.differing if pair.among_ours == among_ours] + spoiled
        side = replace(earlier.comparison.side(False, among_ours), target=now.target)
        stock = await observe(pool, side, task, [pair.drawn for pair in before])
        if stock.failure:
            return replace(record, error=stock.failure)
        for pair, seen in zip(before, stock.observations, strict=True):
            if is_taken_over(pair, seen):
                continue
            if _is_wrong_anew(pair, seen) and not among_ours:
                spoiled.append(pair)
            else:
                left.append(replace(pair, stock=seen))
    differences = (left[0].summary("unmended", len(left)),) if left else ()
    earlier_ones = {"earlier": earlier.target.id, "earlier_inputs": len(earlier.differing)}
    return replace(record, differences=differences, **earlier_ones)  # type: ignore[arg-type]


def is_taken_over(before: Pair, now: Observation) -> bool:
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
