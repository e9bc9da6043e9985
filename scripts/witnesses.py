"""Checks that each mending branch of our patches has a witness, and that a probe takes it too."""

import asyncio
import json
import subprocess
import sys
from collections.abc import Collection, Iterator, Sequence
from dataclasses import asdict
from pathlib import Path

from scripts.branches import NO_PROBE, NO_WITNESS, untaken
from stopgap_harness.records.catalog import PatchInfo
from stopgap_harness.running.comparing import Comparison
from stopgap_harness.running.following import following_of
from stopgap_harness.running.observing import observe, pairs_of
from stopgap_harness.running.options import Options
from stopgap_harness.running.plan import Plan
from stopgap_harness.running.pool import Pool, open_pool
from stopgap_harness.running.searches import Wanted
from stopgap_harness.running.witnesses import witnesses_of
from stopgap_harness.system.processes import in_thread
from stopgap_harness.system.progress import show_progress
from stopgap_harness.targets.environments import Environment
from stopgap_harness.wire.observations import Drawn

PROBING = Path(__file__).with_name("in_target") / "probing.py"


async def replay(pool: Pool, patch: PatchInfo, release: str) -> tuple[set[str], list[str]]:
    """The marks of what has run, and a complaint for each input that is no witness."""
    inputs = [
        each.drawn_for(patch.id) for each in witnesses_of(patch.id) if each.release == release
    ]
    comparison = Comparison(pool, Environment(release), Wanted(patch, False, "witnesses"))
    off, on = await asyncio.gather(
        observe(pool, comparison.side(False), comparison.task, inputs),
        observe(pool, comparison.side(True), comparison.task, inputs, following_of(pool, patch)),
    )

    def complaint(drawn: Drawn, what: object) -> str:
        return f"{patch.id} on {release}: {json.dumps(drawn.input)} is no witness: {what}"

    if failure := off.failure or on.failure:
        return set(), [f"{patch.id} on {release}: {failure}"]
    complaints = []
    for drawn, stock, patched in pairs_of(off, on):
        # A crash breaks every rule.
        if not stock.broken.keys() & {drawn.rule, "runs"}:
            complaints.append(complaint(drawn, f"stock does not break {drawn.rule}"))
        elif patched.kind not in ("right", "wrong") or patched.broken.keys() & {drawn.rule, "runs"}:
            complaints.append(complaint(drawn, patched.broken or patched.detail))
    return on.reached.marks, complaints


def probed(pool: Pool, patches: Sequence[PatchInfo], release: str) -> set[str]:
    """The marks of what the probes run, each with its own patch on."""
    following = json.dumps(asdict(following_of(pool, patches[0])))
    command = [
        str(Environment(release).python),
        str(PROBING),
        following,
        *(each.id for each in patches),
    ]
    variables = pool.workspace.variables(pool.workspace.new_worker_folder())
    return set(json.loads(subprocess.check_output(command, env=variables)))


def gaps(files: Sequence[Path], witnessed: Collection[str], seen: Collection[str]) -> Iterator[str]:
    for file in files:
        for branch in untaken(file, witnessed):
            if NO_WITNESS not in branch.comments:
                yield f"no witness takes {branch}"
        for branch in untaken(file, seen):
            if branch.mark in witnessed and NO_PROBE not in branch.comments:
                yield f"no probe takes {branch}"


async def check(pool: Pool, files: Sequence[Path]) -> list[str]:
    patches = pool.plan.selection.patches
    uses = {(p.id, each.release): p for p in patches for each in witnesses_of(p.id)}
    releases = sorted({release for _, release in uses})
    pool.require([*map(Environment, releases)])

    async def probe_on(release: str) -> set[str]:
        async with pool.slots:
            those = [patch for (_, on), patch in uses.items() if on == release]
            return await in_thread(lambda: probed(pool, those, release))

    replays, probes = await asyncio.gather(
        asyncio.gather(*(replay(pool, patch, release) for (_, release), patch in uses.items())),
        asyncio.gather(*map(probe_on, releases)),
    )
    witnessed = set[str]().union(*(marks for marks, _ in replays))
    complaints = [each for _, found in replays for each in found]
    return [*complaints, *gaps(files, witnessed, set[str]().union(*probes))]


def main(ids: list[str]) -> int:
    """With ids, only those patches' own modules are checked: a helper serves others too."""
    plan = Plan.of(Options(patches=ids))
    with show_progress() as progress, open_pool(plan, progress) as pool:
        own = [pool.workspace.patches / f"{id}.py".replace("-", "_") for id in ids]
        every = following_of(pool, plan.selection.patches[0]).files or ()
        complaints = asyncio.run(check(pool, own or [*map(Path, every)]))
    count = sum(len(witnesses_of(each.id)) for each in plan.selection.patches)
    print("\n".join(complaints) or f"{count} witnesses take every mending branch.")
    return int(bool(complaints))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
