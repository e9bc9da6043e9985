"""Runs cases of any kind on one side. A crash or a hang costs only the case that it came in."""

import asyncio
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from stopgap_harness.running.pool import Pool
from stopgap_harness.running.sides import Side
from stopgap_harness.running.supervisor import OUT_OF_TIME, Ending, Worker
from stopgap_harness.wire.events import Event
from stopgap_harness.wire.jobs import Work


@dataclass(frozen=True)
class Loss:
    """Why a case has no result."""

    ending: Ending | None  # None if the worker ended by itself.
    cause: str
    log: str = ""
    was_running: bool = False  # Otherwise the worker never got as far.


@dataclass
class Ran:
    cases: list[str] | None  # None if the worker was to find them, and got no further.
    results: dict[str, dict[str, Any]] = field(default_factory=dict)
    losses: dict[str, Loss] = field(default_factory=dict)
    workers: list[Worker] = field(default_factory=list)

    @property
    def pending(self) -> list[str]:
        return [c for c in self.cases or () if c not in self.results and c not in self.losses]

    def sent(self, key: str) -> list[Any]:
        return [value for worker in self.workers for value in worker.sent(key)]


async def run_cases(
    pool: Pool,
    side: Side,
    work: Work,
    cases: Sequence[str] | None = None,
    *,
    one_each: bool = False,
    goes_on: bool = True,
    deadline: float = math.inf,
    on_event: Callable[[Event], None] = lambda event: None,
) -> Ran:
    """With no `cases`, the first worker finds them. With `one_each`, each gets a new worker.

    Unless it `goes_on`, the first case that is lost is the last.
    """
    ran = Ran(None if cases is None else list(dict.fromkeys(cases)))
    if ran.cases == []:
        return ran
    async with pool.slots:
        while (ran.pending and (goes_on or not ran.losses)) or not ran.workers:
            if time.monotonic() > deadline:
                ran.losses |= dict.fromkeys(ran.pending, Loss("out of time", OUT_OF_TIME))
                break
            share = ran.cases and ran.pending[: 1 if one_each else None]
            with pool.worker(side, work, share) as worker:
                await worker.follow(deadline, on_event)
            _take_in(ran, worker, share)
    return ran


async def run_cases_once(
    pool: Pool, side: Side, work: Work, cases: Sequence[str] | None = None
) -> Ran:
    """Whoever asks for the same again, in this command, gets what the first got."""
    key = repr((side.target.id, side, work, cases))
    if key not in pool.begun:
        pool.begun[key] = asyncio.create_task(run_cases(pool, side, work, cases))
    ran: Ran = await pool.begun[key]
    return ran


async def run_once(pool: Pool, side: Side, work: Work) -> Worker:
    """For work that has no cases, as when all that counts is whether a side can be set up."""
    return (await run_cases(pool, side, work)).workers[0]


def _take_in(ran: Ran, worker: Worker, asked: Sequence[str] | None) -> None:
    ran.workers.append(worker)
    if asked is None:
        ran.cases = worker.latest.get("cases")
    results = {event["case"]: event["result"] for event in worker.having("case")}
    ran.results |= results
    left = ran.pending if asked is None else [case for case in asked if case not in results]
    running = [case for case in worker.latest.get("at_stake", ()) if case in left]
    is_stuck = not results and (asked is not None or worker.ending)  # Another would be too.
    if lost := running or (left if is_stuck else []):
        loss = Loss(worker.ending, worker.account(), worker.log(), bool(running))
        ran.losses |= dict.fromkeys(lost, loss)
