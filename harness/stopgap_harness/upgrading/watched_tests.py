"""Watches a project's listed tests as its server is watched. One may pass, and hide a change."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace

from stopgap_harness.running.own_tests import testing
from stopgap_harness.running.pool import Pool
from stopgap_harness.running.runner import run_cases
from stopgap_harness.running.serving import Seen
from stopgap_harness.running.sides import Side
from stopgap_harness.targets.environments import Testable
from stopgap_harness.upgrading.differences import Difference, are_findings, differences
from stopgap_harness.upgrading.servers import Lines
from stopgap_harness.upgrading.sides import Sides


async def watch_tests(
    pool: Pool, sides: Sides, lines: Lines, passing: Sequence[str]
) -> tuple[Seen, list[Difference]]:
    """Takes those that pass on both sides. Returns what was seen on TO, too."""
    earlier = sides.as_it_was(pool)

    async def run(pool: Pool, target: Testable) -> Seen:
        work = testing(pool, pool.plan.project.tests)
        work = replace(work, task=work.task | {"watched_lines": lines})
        return Seen.of(await run_cases(pool, Side(target), work, passing), pool.plan.project.root)

    async def both() -> tuple[Seen, Seen]:
        return await asyncio.gather(run(earlier, sides.old), run(pool, sides.new))

    old, new = await both()
    if are_findings(found := differences([old], [new])):
        again = await both()
        found = differences([old, again[0]], [new, again[1]])
    return new, found
