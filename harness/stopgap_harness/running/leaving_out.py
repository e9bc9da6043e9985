"""Runs a project's patch with a statement left out, to see whether any result changes."""

import asyncio
from collections.abc import Collection, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from stopgap_harness.records.catalog import PatchInfo
from stopgap_harness.records.comparisons import agree
from stopgap_harness.running import serving
from stopgap_harness.running.arms import work_of
from stopgap_harness.running.following import following_of
from stopgap_harness.running.observing import work_for
from stopgap_harness.running.own_tests import testing
from stopgap_harness.running.pool import Pool
from stopgap_harness.running.runner import Ran, run_cases, run_cases_once
from stopgap_harness.running.searches import Wanted, task_for
from stopgap_harness.running.sides import Side
from stopgap_harness.running.starts import starts_for
from stopgap_harness.running.steps import Reached
from stopgap_harness.targets.environments import Testable
from stopgap_harness.wire.events import Event
from stopgap_harness.wire.jobs import Work
from stopgap_harness.wire.serving import SESSIONS
from stopgap_harness.wire.steps import Following

_MOST_FALSE_LEADS = 3


class _Changed(Exception):
    """Ends a worker at the first case whose result has changed."""


@dataclass
class Trial:
    """Some cases of one kind, on one target."""

    pool: Pool
    side: Side
    work: Work
    following: Following
    cases: Sequence[str] | None = None  # With None, the worker finds them.
    # With nothing left out:
    results: dict[str, Any] = field(default_factory=dict)
    reached: Reached = field(default_factory=Reached)
    failure: str | None = None
    _tried: set[str] = field(default_factory=set)
    _alone: dict[str, "asyncio.Task[str | None]"] = field(default_factory=dict)

    async def run_whole(self) -> None:
        work = replace(self.work, following=asdict(self.following))
        ran = await run_cases_once(self.pool, self.side, work, self.cases)
        self.reached, self.failure = Reached.of(ran), ran.workers[-1].account()
        self.results = {case: _gist(result) for case, result in ran.results.items()}
        files = sorted({file for file, _ in self.reached.functions})
        self.following = replace(self.following, files=files)

    async def mattering_among(self, marks: Collection[str]) -> set[str]:
        new = sorted(self.reached.marks.intersection(marks) - self._tried)
        self._tried.update(new)
        cases = [*self.results]
        # Steps that do something else change nothing together either, which one worker shows.
        if not (new and (first := await self._first_change(new, cases))):
            return set()
        cases = [*cases[cases.index(first) :], *cases[: cases.index(first)]]
        matters = await asyncio.gather(*(self._matters(mark, cases) for mark in new))
        return {mark for mark, it_does in zip(new, matters, strict=True) if it_does}

    async def _matters(self, mark: str, cases: list[str]) -> bool:
        """A change counts if the case alone, in new workers, shows it too."""
        for _ in range(_MOST_FALSE_LEADS):
            if (case := await self._first_change([mark], cases)) is None:
                return False
            if case not in self._alone:
                self._alone[case] = asyncio.create_task(self._first_change([], [case]))
            if not await self._alone[case] and await self._first_change([mark], [case]):
                return True
            cases = cases[cases.index(case) + 1 :]
        return False

    async def _first_change(self, left_out: Sequence[str], cases: Sequence[str]) -> str | None:
        def stop_at_a_change(event: Event) -> None:
            if "case" in event and not agree(_gist(event["result"]), self.results[event["case"]]):
                raise _Changed(event["case"])

        work = replace(self.work, following=asdict(replace(self.following, left_out=left_out)))
        try:
            ran = await run_cases(
                self.pool, self.side, work, cases, on_event=stop_at_a_change, goes_on=False
            )
        except _Changed as changed:
            return str(changed)
        return _first_lost(ran)


def trials_of(
    pool: Pool, target: Testable, patch: PatchInfo, names: Sequence[str], is_thorough: bool
) -> Iterator[Trial]:
    """Its tests, its scenarios and generated inputs. The thorough ones add only more inputs."""
    side, following = Side.of(target, patch, is_on=True), following_of(pool, patch, names)
    strictly = replace(following, takes_all=False)  # A test runs more of the project than this.
    for launch in () if is_thorough else patch.launches:
        yield Trial(pool, Side(target), serving.work_for(pool, launch), strictly, SESSIONS)
    if not patch.install:
        return
    if patch.tests and not is_thorough:
        # Some tests call the installer themselves, and count on being the first to.
        for installs_first in (False, True):
            work = replace(testing(pool, patch.tests), installs_first=installs_first)
            yield Trial(pool, side, work, strictly)
    scenarios = [each for each in pool.plan.project.catalog.scenarios if each.id in patch.scenarios]
    if scenarios and not is_thorough:
        work = work_of(pool, side, scenarios)
        yield Trial(pool, side, work, strictly, [each.id for each in scenarios])
    starts = starts_for(patch, names, target.code() / "mlx_lm")
    wanted = Wanted(patch, True, "thorough" if is_thorough else "short", starts)
    yield Trial(pool, side, work_for(task_for(pool, [wanted])), following)


def _gist(result: dict[str, Any]) -> list[Any]:
    """Of a test, a scenario or an input, without its wording and its times."""
    if "outcome" in result:
        return [result["outcome"]]
    return [result["kind"], sorted(result["broken"]), result["answer"]]


def _first_lost(ran: Ran) -> str | None:
    """A lack of memory is the machine's doing."""
    lost = (
        case for case, loss in ran.losses.items() if loss.was_running and loss.ending != "starved"
    )
    return next(lost, None)
