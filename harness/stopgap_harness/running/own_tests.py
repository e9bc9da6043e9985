"""Runs a project's own tests, with one of its patches on and off."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from stopgap_harness.records.own_tests import Attempt, OwnTest
from stopgap_harness.records.runs import STOCK, Arm, PatchInfo
from stopgap_harness.running.arms import ending_of, note_installation
from stopgap_harness.running.pool import Pool
from stopgap_harness.running.supervisor import Worker
from stopgap_harness.targets.environments import Testable
from stopgap_harness.wire.events import Event
from stopgap_harness.wire.sources import is_within


@dataclass
class Attempts:
    """Of one run of some tests, or of importing some modules."""

    events: dict[str, Event] = field(default_factory=dict)  # By test.
    uncollected: dict[str, str] = field(default_factory=dict)  # Why, by file or folder.

    def of(self, test: str) -> Attempt:
        if event := self.events.get(test):
            return Attempt(event["outcome"], event.get("detail", ""), event.get("ran", True))
        for place, why in self.uncollected.items():
            if is_within(test, place) or is_within(place, test):
                return Attempt("not_collected", why)
        return Attempt("not_collected", "pytest finds no such test")

    def names(self, paths: Sequence[str]) -> list[str]:
        """The tests, and in their stead each file or path that gave none."""
        found = [*self.events, *(each for each in self.uncollected if each != ".")]
        return found + [
            path
            for path in paths
            if not any(is_within(name, path) or is_within(path, name) for name in found)
        ]


async def try_patch(pool: Pool, target: Testable, patch: PatchInfo) -> list[OwnTest]:
    if not (patch.tests and await can_install(pool, target, patch)):
        return []
    followed = patch.replaced_names or pool.describe(target).changes[patch.id].in_force

    async def off_and_on(only: list[str] | None) -> list[Attempts]:
        work: dict[str, Any] = {"installers": {patch.id: patch.install}, "followed": followed}
        work["installs_first"] = only is not None
        arms = Arm("off", patch.id), Arm("forced", patch.id)
        return await asyncio.gather(
            *(run_tests(pool, target, patch.tests, arm, only, **work) for arm in arms)
        )

    off, on = await off_and_on(None)
    # Most tests call the installer themselves, and may count on being the first to.
    if followed and (bare := [test for test in on.events if not on.events[test].get("patched")]):
        for attempts, again in zip((off, on), await off_and_on(bare), strict=True):
            attempts.events = {
                t: e for t, e in attempts.events.items() if t not in bare
            } | again.events
    names = dict.fromkeys([*on.names(patch.tests), *off.events])
    return [OwnTest(target.id, patch.id, name, off.of(name), on.of(name)) for name in names]


async def can_install(pool: Pool, target: Testable, patch: PatchInfo) -> bool:
    """Alone if it can be, and otherwise after the conftest of its tests."""
    arm, facts = Arm("forced", patch.id), pool.facts[target.id]
    after_conftest = {"root": str(pool.plan.project.root), "paths": patch.tests, "only": []}
    for tests in [None, *[after_conftest] * bool(patch.tests)]:
        if patch.id in facts.get("changes", {}):
            break
        installers = {patch.id: patch.install} if patch.install else {}
        work = {"installers": installers, "watch_changes": True, "tests": tests}
        note_installation(pool, target, arm, worker := await follow(pool, target, arm, **work))
    if patch.id not in facts.get("changes", {}):
        facts.setdefault("install_errors", {}).setdefault(patch.id, ending_of(worker))
        return False
    if not patch.scenarios:  # They load no conftest, so for them the first error stands.
        facts.get("install_errors", {}).pop(patch.id, None)
    return True


async def replaced_by(pool: Pool, target: Testable, patch: PatchInfo) -> list[str]:
    """The dotted names of what any patch changes in mlx-lm. Empty if it cannot be installed."""
    if patch.replaces:
        return patch.replaced_names
    if not await can_install(pool, target, patch):
        if not patch.is_own:  # That one of ours does not fit is no reason to doubt its verdict.
            del pool.facts[target.id]["install_errors"][patch.id]
        return []
    return pool.describe(target).changes[patch.id].in_force


async def run_tests(
    pool: Pool,
    target: Testable,
    paths: Sequence[str],
    arm: Arm = STOCK,
    only: list[str] | None = None,
    **work: Any,
) -> Attempts:
    attempts = Attempts()
    while only != []:
        tests = {"root": str(pool.plan.project.root), "paths": paths, "only": only}
        worker = await follow(pool, target, arm, tests=tests, **work)
        attempts.uncollected |= {e["uncollected"]: e["why"] for e in worker.having("uncollected")}
        if "collected" not in worker.latest:
            attempts.uncollected["."] = worker.latest.get("cause") or _complaint(worker)
        only = _take_in(attempts, worker, worker.latest.get("collected", []))
    return attempts


async def import_modules(pool: Pool, target: Testable, modules: list[str]) -> Attempts:
    attempts = Attempts()
    while modules:
        worker = await follow(pool, target, STOCK, modules=modules)
        modules = _take_in(attempts, worker, modules)
    return attempts


def _take_in(attempts: Attempts, worker: Worker, asked: list[str]) -> list[str]:
    """Returns what a new worker should go on with, after one that crashed or hung."""
    for event in worker.having("test"):
        # Not by its words: a project's test may plant a lack of memory, to see it handled.
        shortage = event["outcome"] == "failed" and worker.shortage()
        starved = {"outcome": "error", "detail": shortage} if shortage else {}
        attempts.events[event["test"]] = event | starved
    if not (worker.trouble and (lost := worker.latest.get("running"))):
        return []
    outcome = "error" if worker.ending in ("hung", "starved") else "failed"
    attempts.events[lost] = {"outcome": outcome, "detail": worker.trouble, "patched": True}
    return [name for name in asked if name not in attempts.events]


def _complaint(worker: Worker) -> str:
    """Why pytest did not start, as for a conftest that does not load or an option that it lacks."""
    errors = [line for line in worker.log().splitlines() if line[:2] == "E " or "error: " in line]
    return errors[-1].removeprefix("E ").strip() if errors else ending_of(worker)


async def follow(pool: Pool, target: Testable, arm: Arm, **work: Any) -> Worker:
    async with pool.slots:
        with pool.worker(target, arm, **work) as worker:
            await worker.follow()
    return worker
