"""Finds the tests and the built-in scenarios that speak of each of an installer's patches."""

import asyncio
import re
from collections.abc import Sequence
from pathlib import Path

from stopgap_harness.adoption.patches import Entry
from stopgap_harness.records.catalog import Arm
from stopgap_harness.running.arms import run_arm
from stopgap_harness.running.own_tests import run_tests
from stopgap_harness.running.pool import Pool
from stopgap_harness.running.sides import Side
from stopgap_harness.system.python_files import python_files
from stopgap_harness.targets.environments import Testable
from stopgap_harness.wire.sources import is_test_file, is_within


def test_files(root: Path, words: Sequence[str] = ()) -> list[str]:
    """Those that have one of these words. To run a whole suite would take too long."""
    pattern = re.compile("|".join(rf"\b{re.escape(word)}\b" for word in words).encode())
    files = [f for f in python_files(root, []) if is_test_file(f) and f.stem != "conftest"]
    return [
        str(f.relative_to(root)) for f in files if f.is_file() and pattern.search(f.read_bytes())
    ]


async def add_tests(pool: Pool, target: Testable, entries: list[Entry], files: list[str]) -> None:
    """A test belongs to a patch if it passes, and runs the patch's code."""
    if not files:  # pytest would take that for the whole suite.
        return
    install, names = entries[0].install, [name for entry in entries for name in entry.names]
    side = Side(target, Arm("forced", install), {install: install}, names)
    attempts = await run_tests(pool, side, files)
    for entry in entries:
        reaching = [
            test
            for test, event in attempts.events.items()
            if event["outcome"] == "passed" and {*event.get("reached", ())} & {*entry.names}
        ]
        entry.tests = _shortest(reaching, list(attempts.events))


async def add_scenarios(pool: Pool, target: Testable, entries: list[Entry]) -> None:
    """A scenario belongs to a patch if it holds with it, and is violated without."""
    described, installers = pool.describe(target), {entries[0].install: entries[0].install}
    has_server = any(name.startswith("mlx_lm.server") for entry in entries for name in entry.names)
    faulty = [
        each
        for each in pool.plan.project.catalog.scenarios
        if each.is_declared_faulty(described.version_of(each.package)) and not each.own
        if has_server or not each.id.startswith("server-")
    ]
    results = await run_arm(
        pool, Side(target, Arm("forced", entries[0].install), installers), faulty
    )
    mended = [s for s, result in zip(faulty, results, strict=True) if result.outcome == "holds"]

    async def add(entry: Entry) -> None:
        side = Side(target, Arm("off", entry.install), installers, entry.names)
        off = await run_arm(pool, side, mended)
        entry.scenarios = [result.scenario for result in off if result.outcome == "violated"]

    await asyncio.gather(*map(add, entries))


def _shortest(chosen: list[str], every: list[str]) -> list[str]:
    """Name a whole file, class or function where all of its tests are chosen."""

    def widest(test: str) -> str:
        parts = test.partition("[")[0].split("::")
        for place in ("::".join(parts[:count]) for count in range(1, len(parts) + 1)):
            if all(each in chosen for each in every if is_within(each, place)):
                return place
        return test

    return list(dict.fromkeys(map(widest, chosen)))
