"""Compares a patch off and on, on inputs from the workloads."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from packaging.version import InvalidVersion, Version

from stopgap_harness.records.catalog import GATED, PatchInfo
from stopgap_harness.records.comparisons import Difference, InputComparison, Kind, Pair
from stopgap_harness.records.targets import Target
from stopgap_harness.running.following import following_of
from stopgap_harness.running.observing import Observed, observe, pairs_of
from stopgap_harness.running.own_tests import replaced_by
from stopgap_harness.running.pool import Pool
from stopgap_harness.running.searches import Wanted, task_for
from stopgap_harness.running.sides import Side
from stopgap_harness.running.starts import starts_for
from stopgap_harness.running.steps import unreached_in
from stopgap_harness.targets.environments import Environment, Testable
from stopgap_harness.targets.releases import PINNED
from stopgap_harness.wire.observations import Drawn
from stopgap_harness.wire.steps import Following

# Each costs two workers.
_MOST_SHRINKS = 6
_FIRST_REPEATED, _MOST_REPEATED = 3, 30


async def compare_patches(
    pool: Pool, target: Testable, wanted: Sequence[Wanted]
) -> list[InputComparison]:
    ours = [each for each in wanted if not each.patch.is_own]
    own = [each for each in wanted if each.patch.is_own]
    found = await asyncio.gather(_remembered(pool, target, ours), _compare(pool, target, own))
    return [*found[0], *found[1]]


async def with_starts(pool: Pool, target: Testable, wanted: Wanted) -> Wanted:
    """A project's patch may do more than its scenarios ask, to whatever it replaces."""
    patch = wanted.patch
    if not (patch.is_own and wanted.may_go and (names := await replaced_by(pool, target, patch))):
        return wanted
    return replace(wanted, starts=starts_for(patch, names, target.code() / "mlx_lm"))


async def _remembered(
    pool: Pool, target: Testable, wanted: Sequence[Wanted]
) -> list[InputComparison]:
    """Kept whole, since a difference counts only once it has shown again in new workers."""
    # Any other target is also held against a pinned one.
    if not (wanted and target.id in PINNED):
        return await _compare(pool, target, wanted)
    task, digests = task_for(pool, wanted), pool.store.digests
    code = digests.of_patches(), digests.of_scenarios(task.files)
    asked = [(each.patch.id, each.may_go, each.depth) for each in wanted]
    inputs = task.searches, task.seed, task.examples, _refused_on_purpose(pool)
    entry = pool.store.entry_for(pool.plan, target, code, asked, inputs)
    # `reused` counts scenarios' results, and a run in which it is 0 must rest on nothing earlier.
    if pool.store.reused[target.id] and (found := entry.read(list[InputComparison])) is not None:
        return found
    errors = pool.store.errors[target.id]
    found = await _compare(pool, target, wanted)
    is_unsure = any(c.error or any(d.kind == "unchecked" for d in c.differences) for c in found)
    if is_unsure or pool.store.errors[target.id] > errors:
        entry.forget()
    else:
        entry.write(found)
    return found


async def _compare(pool: Pool, target: Testable, wanted: Sequence[Wanted]) -> list[InputComparison]:
    together = [each for each in wanted if each.shares_the_search]
    alone = [_witnesses_first(pool, target, each) for each in wanted if each not in together]
    shared, found = await asyncio.gather(
        _look_for_harm(pool, target, together), asyncio.gather(*alone)
    )
    return [*shared, *filter(None, found)]


async def _witnesses_first(pool: Pool, target: Testable, wanted: Wanted) -> InputComparison | None:
    """Where one shows the fault the patch stays, and only a short search for harm is left."""
    if wanted.may_go and wanted.depth == "thorough" and not pool.plan.options.compare:
        replay = Comparison(pool, target, wanted)
        witnesses = [each for search in replay.task.searches for each in search.witnesses]
        if replay.of_kind(await replay.pairs(witnesses), "mended"):
            short = await Comparison(pool, target, replace(wanted, depth="short")).run()
            if short and short.shows_a_change:  # Or a drop would rest on the short search.
                return short
    return await Comparison(pool, target, wanted).run()


def _refused_on_purpose(pool: Pool) -> list[str]:
    return [field for patch in pool.plan.project.catalog.patches for field in patch.refuses]


async def _look_for_harm(
    pool: Pool, target: Testable, wanted: Sequence[Wanted]
) -> list[InputComparison]:
    """Stock against all our patches at once. Only where that shows harm is each tried by itself."""
    if not wanted:
        return []
    began, task = time.monotonic(), task_for(pool, wanted)
    stock = await observe(pool, Side(target), task)
    patched = await observe(pool, Side(target, GATED, among_ours=True), task, stock.inputs)
    refuses = _refused_on_purpose(pool)
    pairs = [Pair(*each) for each in pairs_of(stock, patched)]
    harmed = [pair.drawn for pair in pairs if pair.kind(refuses) == "harmed"][:_MOST_REPEATED]

    async def of(each: Wanted) -> InputComparison:
        comparison = Comparison(pool, target, each)
        own = [pair for pair in pairs if pair.drawn.patch == each.patch.id]
        differences = await comparison.blame_for(harmed) if harmed else ()
        return comparison.record(own, differences, began, stock.failure or patched.failure)

    return await asyncio.gather(*map(of, wanted))


@dataclass
class Comparison:
    pool: Pool
    target: Testable
    wanted: Wanted
    kept_off: Sequence[str] = ()  # On both sides.

    def __post_init__(self) -> None:
        self._patch, self.task = self.wanted.patch, task_for(self.pool, [self.wanted])

    def side(self, is_on: bool, among_ours: bool = False) -> Side:
        return Side.of(self.target, self._patch, is_on, among_ours, self.kept_off)

    async def run(self) -> InputComparison | None:
        """None if no scenario of the patch names an input."""
        began = time.monotonic()
        off = await observe(self.pool, self.side(False), self.task)
        if not (off.inputs or off.failure):
            return None
        on = await observe(self.pool, self.side(True), self.task, off.inputs, self._following())
        pairs = await self._without_faults_beyond([Pair(*each) for each in pairs_of(off, on)])
        among_ours = await self.among_ours_where_spoiled(pairs)
        found = pairs + among_ours + await self._unmended(among_ours)
        uninstalled, error = (on.failure, None) if on.does_not_fit else (None, on.failure)
        record = self.record(pairs, await self.differences(found), began, off.failure or error)
        return replace(record, uninstalled=uninstalled, unreached=self._unreached(on))

    async def _without_faults_beyond(self, pairs: Sequence[Pair]) -> list[Pair]:
        """One of our patches may let a request get as far as a fault that another of ours mends."""
        harmed = [] if self._patch.is_own else self.of_kind(pairs, "harmed")
        inputs = [pair.drawn for pair in harmed]
        seen = await observe(self.pool, self.side(True, among_ours=True), self.task, inputs)
        cleared = [
            pair
            for pair, with_all in zip(harmed, seen.observations, strict=False)
            if replace(pair, patched=with_all).kind(self._patch.refuses) in (None, "undecided")
        ]
        return [pair for pair in pairs if pair not in cleared]

    async def among_ours_where_spoiled(self, pairs: Sequence[Pair]) -> list[Pair]:
        """Another fault may hide what the patch does. Before it goes, look again without those."""
        if not self.wanted.may_go or self.of_kind(pairs, "mended"):
            return []
        spoiled = [pair.drawn for pair in self.of_kind(pairs, "spoiled")]
        again = await self.pairs(spoiled, among_ours=True)
        # A project's patch may displace one of ours. Its owner's input was wrong without it too.
        displacing = self.of_kind(again, "harmed") if self._patch.is_own else []
        return [pair for pair in again if pair not in displacing]

    async def blame_for(self, harmed: Sequence[Drawn]) -> tuple[Difference, ...]:
        pairs = await self.pairs(harmed) + await self.pairs(harmed, among_ours=True)
        return await self.differences(self.of_kind(pairs, "harmed"))

    def record(
        self, pairs: Sequence[Pair], found: Sequence[Difference], began: float, error: str | None
    ) -> InputComparison:
        return InputComparison(
            self.target.id,
            self._patch.id,
            families=tuple(dict.fromkeys(pair.drawn.workload for pair in pairs)),
            inputs=sum(pair.applies for pair in pairs),
            differences=tuple(found),
            error=error,
            seconds=round(time.monotonic() - began, 1),
            seed=self.task.seed,
        )

    def of_kind(self, pairs: Sequence[Pair], kind: str) -> list[Pair]:
        return [pair for pair in pairs if pair.kind(self._patch.refuses) == kind]

    async def pairs(self, inputs: Sequence[Drawn], among_ours: bool = False) -> list[Pair]:
        sides = (self.side(is_on, among_ours) for is_on in (False, True))
        off, on = await asyncio.gather(*(observe(self.pool, s, self.task, inputs) for s in sides))
        return [
            Pair(*each, among_ours, patch_has_no_test=not self._patch.scenarios)
            for each in pairs_of(off, on)
        ]

    async def _unmended(self, pairs: Sequence[Pair]) -> list[Pair]:
        """Inputs that stay wrong here, though the patch mends them on a pinned release."""
        left = [p for p in self.of_kind(pairs, "spoiled") if p.drawn.rule in p.stock.broken]
        release = _release_that_needs(self._patch, self.pool.describe(self.target))
        if not (left and release) or self.pool.prepare([reference := Environment(release)]):
            return []
        there = await replace(self, target=reference).pairs([pair.drawn for pair in left], True)
        mended = [pair.drawn for pair in self.of_kind(there, "mended") if pair.is_all_right]
        return [replace(pair, is_this_fault=True) for pair in left if pair.drawn in mended]

    async def differences(self, pairs: Sequence[Pair]) -> tuple[Difference, ...]:
        by_kind: dict[Kind, list[Pair]] = defaultdict(list)
        for pair in sorted(pairs, key=lambda pair: len(pair.drawn.input)):
            if (kind := pair.kind(self._patch.refuses)) and kind != "spoiled":
                by_kind[kind].append(pair)
        differences = []
        for kind, alike in by_kind.items():
            example: Pair | None = alike[0]
            deciding = ("harmed", "mended", "undecided") if self.wanted.may_go else ("harmed",)
            if kind in deciding:
                example = await self._shrunk(alike, kind)
            # What does not repeat depends on timing or on earlier inputs. It still bars a drop.
            summary = (example or alike[0]).summary(kind if example else "unchecked", len(alike))
            differences.append(replace(summary, without_siblings=bool(self.kept_off)))
        return tuple(differences)

    async def _shrunk(self, alike: Sequence[Pair], kind: Kind) -> Pair | None:
        """None if no such difference shows again in new workers."""
        among_ours = alike[0].among_ours
        for some in (alike[:_FIRST_REPEATED], alike[_FIRST_REPEATED:_MOST_REPEATED]):
            again = await self.pairs([pair.drawn for pair in some], among_ours)
            if smallest := next(iter(self.of_kind(again, kind)), None):
                break
        # A whole project's patches must be judged within minutes.
        for _ in range(_MOST_SHRINKS if self._patch.scenarios else 0):
            if not (smallest and smallest.drawn.input):
                break
            task = replace(self.task, searches=(), to_simplify=smallest.drawn)
            off = await observe(self.pool, self.side(False, among_ours), task)
            on = await observe(self.pool, self.side(True, among_ours), self.task, off.inputs)
            steps = [Pair(*each, among_ours=among_ours) for each in pairs_of(off, on)]
            if not (simpler := self.of_kind(steps, kind)):
                break
            smallest = simpler[0]
        return smallest

    def _following(self) -> Following | None:
        if not self.pool.plan.options.compare:
            return None
        return following_of(self.pool, self._patch, self._patch.replaced_names)

    def _unreached(self, on: Observed) -> tuple[str, ...] | None:
        own = self.pool.plan.project.root if self._patch.is_own else self.pool.workspace.patches
        return unreached_in(on.reached, own)


def _release_that_needs(patch: PatchInfo, target: Target) -> str | None:
    """Of those that need one of our patches, the nearest to a target that is not pinned."""
    if patch.is_own or (target.kind == "release" and target.id in PINNED):
        return None
    needing = [each for each in PINNED if patch.id in Environment(each).describe("cpu").gates_on]
    try:
        earlier = [each for each in needing if Version(each) <= Version(target.mlx_lm or "")]
    except InvalidVersion:
        earlier = needing
    return next(reversed(earlier or needing), None)
