"""Checks that each edit of each patch is needed: left out, it makes some scenario fail."""

import asyncio
import json
import subprocess
import sys
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from stopgap_harness.records.catalog import Arm
from stopgap_harness.running.arms import run_arm
from stopgap_harness.running.options import Options
from stopgap_harness.running.plan import Plan
from stopgap_harness.running.pool import Pool, open_pool
from stopgap_harness.running.sides import Side
from stopgap_harness.system.progress import show_progress
from stopgap_harness.targets.environments import Testable
from stopgap_harness.targets.releases import PINNED

IN_TARGET = Path(__file__).with_name("in_target")

# A target, a patch, and the place of one edit among those that the patch makes there.
Use = tuple[Testable, str, int]


def uses_by_edit(pool: Pool, targets: list[Testable]) -> dict[str, list[Use]]:
    """Several patches can share an edit, and then one scenario is enough."""
    uses, chosen = defaultdict(list), {patch.id for patch in pool.plan.selection.patches}
    for target in targets:
        variables = pool.workspace.variables(pool.workspace.new_worker_folder())
        command = [target.python, IN_TARGET / "leave_out.py"]
        listing = subprocess.check_output(command, env=variables, stderr=subprocess.DEVNULL)
        for patch, edits in json.loads(listing).items():
            for place, edit in enumerate(edits if patch in chosen else ()):
                uses[edit].append((target, patch, place))
    return uses


async def holding(pool: Pool, target: Testable, patch: str, left_out: int | str) -> set[str]:
    scenarios = pool.plan.project.catalog.select([], [patch]).scenarios
    installer = f"leave_out:{patch.replace('-', '_')}__{left_out}"
    results = await run_arm(pool, Side(target, Arm("forced", patch), {patch: installer}), scenarios)
    return {result.scenario for result in results if result.outcome == "holds"}


async def failing_without_each(pool: Pool, edits: dict[str, list[Use]]) -> list[str | None]:
    whole: dict[tuple[str, str], asyncio.Task[set[str]]] = {}

    async def failing_without(uses: list[Use]) -> str | None:
        for target, patch, place in uses:
            if (key := (target.id, patch)) not in whole:
                whole[key] = asyncio.create_task(holding(pool, target, patch, "none"))
            if lost := await whole[key] - await holding(pool, target, patch, place):
                return f"{min(lost)} on {target.id}"
        return None

    return await asyncio.gather(*map(failing_without, edits.values()))


def main(patches: list[str]) -> int:
    plan = Plan.of(Options(patches=patches))
    plan = replace(plan, project=replace(plan.project, pythonpath=(IN_TARGET,)))
    with show_progress() as progress, open_pool(plan, progress) as pool:
        targets = plan.targets(reversed(PINNED))
        if unbuilt := pool.prepare(targets):
            sys.exit(str(unbuilt))
        edits = uses_by_edit(pool, targets)
        failures = asyncio.run(failing_without_each(pool, edits))
    for edit, failure in zip(edits, failures, strict=True):
        print(f"{edit}\n    {failure or 'NO SCENARIO FAILS'}")
    print(f"{len(edits) - failures.count(None)} of {len(edits)} edits are needed by a scenario.")
    return int(None in failures)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
