"""Judges the names of mlx-lm that a project's server replaces, by switching each off in it."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, count, starmap
from pathlib import Path

from stopgap_harness.adoption.patches import id_from, part_of, written
from stopgap_harness.records.catalog import Launch, PatchInfo
from stopgap_harness.records.comparisons import InputComparison, Pair
from stopgap_harness.running.pool import Pool
from stopgap_harness.running.serving import Place, Seen, run_server, work_for
from stopgap_harness.running.slots import PLACE
from stopgap_harness.running.untested import is_taken_over
from stopgap_harness.targets.environments import Testable
from stopgap_harness.upgrading.differences import has_fed_more
from stopgap_harness.upgrading.servers import Served
from stopgap_harness.upgrading.sides import Sides
from stopgap_harness.wire.observations import Drawn, Observation
from stopgap_harness.wire.serving import SESSIONS

_WORKLOAD = "your server"


def with_those_served(
    patches: Sequence[PatchInfo], served: Sequence[Served], code: Path
) -> list[PatchInfo]:
    """Adds a patch for the names that have none, and tells each which launches install it."""
    replaced = {
        n: by for each in served for s in (each.old, each.new) for n, by in s.replaced.items()
    }
    known, taken = {name for p in patches for name in p.replaced_names}, {p.id for p in patches}
    groups = defaultdict(list)
    for name in sorted(replaced.keys() - known):
        groups[_installer_of(name, replaced[name])].append(name)
    found = [*patches]
    for names in groups.values():
        id = id_from(part_of(names[0], is_added=False)) or "served"
        while id in taken:
            id = f"my-{id}"
        taken.add(id)
        replaces, place = tuple(written(name, code) for name in names), replaced[names[0]][:1]
        symptom = f"Your server replaces {', '.join(replaces)}."
        patch = PatchInfo(id, symptom, "", "unknown", (), (), replaces=replaces)
        found.append(replace(patch, place=str(place[0]) if place else None))
    return [_with_launches(each, served) for each in found]


def _installer_of(name: str, places: Sequence[Place]) -> tuple[str, str]:
    """As for `init`, what one function defines is one patch."""
    return (places[0].file, places[0].function.partition(".<locals>")[0]) if places else ("", name)


def _with_launches(patch: PatchInfo, served: Sequence[Served]) -> PatchInfo:
    having = [e for e in served if {*patch.replaced_names} & {*e.old.replaced, *e.new.replaced}]
    running = [each for each in having if _ran(patch, each.old) or _ran(patch, each.new)]
    launches = tuple(each.launch for each in running or having[:1])
    # With arguments that we made up, its installer would show less than the program does.
    is_needless = running and (patch.takes or patch.arguments)
    return replace(unguessed(patch) if is_needless else patch, launches=launches)


def unguessed(patch: PatchInfo) -> PatchInfo:
    """Without the installer, if reading has only guessed at that."""
    return replace(patch, install=None, takes=None, arguments={}) if patch.is_guessed else patch


def _ran(patch: PatchInfo, seen: Seen) -> bool:
    """A setting has no code to follow, so it may have had its effect."""
    names = (name for name in patch.replaced_names if name in seen.replaced)
    return any(not seen.replaced[name] or seen.has_run_in_place_of(name) for name in names)


def bypassed(
    patches: Sequence[PatchInfo], served: Sequence[Served], unused: Sequence[PatchInfo]
) -> dict[str, str]:
    """By patch, who calls upstream's original, where the replacement never ran."""
    found = {}
    for patch in (p for p in patches if not any(_ran(p, each.new) for each in served)):
        callers = [each.new.bypassed for each in served]
        if patch in unused:  # Otherwise other options may install it.
            callers += [seen.originals for each in served for seen in (each.new, each.old)]
        for caller in filter(None, (e.get(name) for e in callers for name in patch.replaced_names)):
            why = "nothing calls its installer" if patch in unused else "it never runs"
            found[patch.id] = f"{why}, and {caller.function} ({caller}) calls upstream's original"
            break
    return found


async def judge_all(pool: Pool, sides: Sides, served: Sequence[Served]) -> list[InputComparison]:
    patches = [each for each in pool.plan.selection.patches if each.launches]
    pace, done = pool.progress.pace("switching each patch off in your server"), count(1)

    async def judge_in_turn(at: int, patch: PatchInfo) -> list[InputComparison]:
        PLACE.set(at)  # So that they finish one after another.
        found = await _judge(pool, sides, patch, served)
        pace(next(done), len(patches))
        return found

    return [*chain(*await asyncio.gather(*starmap(judge_in_turn, enumerate(patches))))]


async def _judge(
    pool: Pool, sides: Sides, patch: PatchInfo, served: Sequence[Served]
) -> list[InputComparison]:
    """On FROM and on TO."""
    runs = [each for each in served if each.launch in patch.launches]
    if not any(_ran(patch, seen) for each in runs for seen in (each.old, each.new)):
        return [InputComparison(each.id, patch.id, (_WORKLOAD,), 0) for each in sides]

    async def pairs_on(target: Testable, launch: Launch, on: Seen) -> list[Pair]:
        if sides.is_since_a_commit and target is sides.old:  # That ran the source as it was.
            on = await run_server(pool, target, work_for(pool, launch))
        return await _on_and_off(pool, target, patch, launch, on)

    if all(each.new.trouble for each in runs):  # All that is left to learn is whether it is why.
        pairs = await pairs_on(sides.new, runs[0].launch, runs[0].new)
        is_why = any(_kind(each) == "harmed" for each in pairs)
        return [_record(sides.new, patch, pairs)] * is_why
    before, after = list[Pair](), list[Pair]()
    for each in runs:
        found = await asyncio.gather(*map(pairs_on, sides, [each.launch] * 2, (each.old, each.new)))
        before, after = before + found[0], after + found[1]
        if any(map(_kind, after)):  # More models would not let it go.
            break
    earlier, later = _record(sides.old, patch, before), _record(sides.new, patch, after)
    changed = [
        (was, now)
        for was, now in zip(before, after, strict=True)
        if _kind(was) in ("mended", "undecided")
    ]
    if later.differences or not changed:
        return [earlier, later]
    left = [now for was, now in changed if not is_taken_over(was, now.stock)]
    unmended = tuple(each.summary("unmended", len(left)) for each in left[:1])
    later = replace(later, differences=unmended, earlier=sides.old.id, earlier_inputs=len(changed))
    return [earlier, later]


async def _on_and_off(
    pool: Pool, target: Testable, patch: PatchInfo, launch: Launch, on: Seen
) -> list[Pair]:
    """A difference that a second run does not show is no answer."""
    off_work = work_for(pool, launch, kept_off=patch.replaced_names)
    pairs = [*_pairs(launch, await run_server(pool, target, off_work), on)]
    if not any(map(_kind, pairs)):
        return pairs
    again = _pairs(launch, await run_server(pool, target, off_work), on)
    unsteady = Observation("error", detail="it did not repeat")
    return [
        first if _kind(first) == _kind(second) else replace(first, stock=unsteady)
        for first, second in zip(pairs, again, strict=True)
    ]


def _pairs(launch: Launch, off: Seen, on: Seen) -> Iterator[Pair]:
    for session in SESSIONS:
        stock, labels = off.observation(session), [each.label for each in on.exchanges(session)]
        if anew := [
            each for each in labels if on.fed[each] and has_fed_more(on.fed[each], off.fed[each])
        ]:
            broken = stock.broken | {"keeps its cache": f"{anew[0]} is processed anew"}
            stock = replace(stock, kind="wrong", broken=broken)
        drawn = Drawn(_WORKLOAD, {"session": session, "model": launch.model})
        yield Pair(drawn, stock, on.observation(session), patch_has_no_test=True)


def _kind(pair: Pair) -> str | None:
    return None if (kind := pair.kind(())) == "spoiled" else kind


def _record(target: Testable, patch: PatchInfo, pairs: Sequence[Pair]) -> InputComparison:
    differences = [
        alike[0].summary(kind, len(alike))
        for kind in ("harmed", "mended", "undecided", "unchecked")
        if (alike := [each for each in pairs if _kind(each) == kind])
    ]
    return InputComparison(
        target.id, patch.id, (_WORKLOAD,), len(pairs), tuple(differences), unreached=()
    )
