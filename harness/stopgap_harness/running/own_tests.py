"""Runs a project's own tests, with one of its patches on and off."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from stopgap_harness.records.catalog import Arm, PatchInfo
from stopgap_harness.records.own_tests import Attempt, OwnTest
from stopgap_harness.running.arms import note_installation
from stopgap_harness.running.pool import Pool
from stopgap_harness.running.runner import Ran, run_cases, run_cases_once, run_once
from stopgap_harness.running.sides import Side
from stopgap_harness.running.supervisor import Worker
from stopgap_harness.targets.environments import Testable
from stopgap_harness.wire.events import Event
from stopgap_harness.wire.jobs import Work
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
    with_it = replace(Side.of(target, patch, is_on=True), followed=followed)
    sides = replace(with_it, arm=Arm("off", patch.id)), with_it

    async def off_and_on(only: list[str] | None) -> list[Attempts]:
        return await asyncio.gather(
            *(run_tests(pool, side, patch.tests, only, only is not None) for side in sides)
        )

    off, on = await off_and_on(None)
    # Most tests call the installer themselves, and may count on being the first to.
    if followed and (bare := [test for test in on.events if not on.events[test].get("patched")]):
        for attempts, again in zip((off, on), await off_and_on(bare), strict=True):
            others = {test: event for test, event in attempts.events.items() if test not in bare}
            attempts.events = others | again.events
    names = dict.fromkeys([*on.names(patch.tests), *off.events])
    return [OwnTest(target.id, patch.id, name, off.of(name), on.of(name)) for name in names]


async def can_install(pool: Pool, target: Testable, patch: PatchInfo) -> bool:
    """Alone if it can be, and otherwise after the conftest of its tests."""
    side, facts = Side.of(target, patch, is_on=True), pool.facts[target.id]
    ways = [Work("nothing")]
    if patch.tests:
        ways.append(testing(pool, patch.tests, runs_none=True))
    for work in ways:
        if patch.id not in facts.get("changes", {}):
            worker = await run_once(pool, side, replace(work, watch_changes=True))
            note_installation(pool, side, worker)
    if patch.id not in facts.get("changes", {}):
        facts.setdefault("install_errors", {}).setdefault(patch.id, worker.account())
        return False
    if not patch.scenarios:  # They load no conftest, so for them the first error stands.
        facts.get("install_errors", {}).pop(patch.id, None)
    return True


async def replaced_by(pool: Pool, target: Testable, patch: PatchInfo) -> list[str]:
    """The dotted names of what any patch changes in mlx-lm. Empty if it cannot be installed."""
    if patch.replaces:
        return patch.replaced_names
    if not await can_install(pool, target, patch):
        if patch.scenarios:  # That it does not fit is no reason to doubt what they say of stock.
            del pool.facts[target.id]["install_errors"][patch.id]
        return []
    return pool.describe(target).changes[patch.id].in_force


async def run_tests(
    pool: Pool,
    side: Side,
    paths: Sequence[str],
    only: Sequence[str] | None = None,
    installs_first: bool = True,
) -> Attempts:
    work = replace(testing(pool, paths), installs_first=installs_first)
    attempts = _attempts_in(ran := await run_cases(pool, side, work, only))
    for worker in ran.workers:
        attempts.uncollected |= {e["uncollected"]: e["why"] for e in worker.having("uncollected")}
        if "cases" not in worker.latest:
            attempts.uncollected["."] = worker.latest.get("cause") or _complaint(worker)
    return attempts


async def import_modules(pool: Pool, target: Testable, modules: list[str]) -> Attempts:
    work = Work("imports", has_own_code=True)
    return _attempts_in(await run_cases_once(pool, Side(target), work, modules))


def testing(pool: Pool, paths: Sequence[str], runs_none: bool = False) -> Work:
    task = {"root": str(pool.plan.project.root), "paths": paths, "runs_none": runs_none}
    return Work("tests", task, has_own_code=True)


def _attempts_in(ran: Ran) -> Attempts:
    attempts = Attempts()
    for case in ran.cases or ():
        if (loss := ran.losses.get(case)) is None:
            attempts.events[case] = event = ran.results[case]
            # Not by its words: a project's test may plant a lack of memory, to see it handled.
            if shortage := event["outcome"] == "failed" and ran.workers[-1].shortage():
                event |= {"outcome": "error", "detail": shortage}
        elif loss.ending and loss.was_running:
            outcome = "error" if loss.ending in ("hung", "starved") else "failed"
            attempts.events[case] = {"outcome": outcome, "detail": loss.cause, "patched": True}
    return attempts


def _complaint(worker: Worker) -> str:
    """Why pytest did not start, as for a conftest that does not load or an option that it lacks."""
    errors = [line for line in worker.log().splitlines() if line[:2] == "E " or "error: " in line]
    return errors[-1].removeprefix("E ").strip() if errors else worker.account()
