"""Starts a hunt's worker, and gathers what it says until it ends, hangs or runs out of time."""

import asyncio
import time
from dataclasses import dataclass, field
from typing import Any

from stopgap_harness.arms import ArmRunner, describe_exit
from stopgap_harness.worker.protocol import Events, Job, log_file

OUT_OF_TIME = "the time budget ran out"

_POLL_SECONDS = 0.05
_LEAST_START_SECONDS = 120


@dataclass
class Told:
    events: list[dict[str, Any]] = field(default_factory=list)
    trouble: str | None = None  # Why the worker did not finish.
    last_words: str = ""

    def having(self, key: str) -> list[dict[str, Any]]:
        return [event for event in self.events if key in event]


async def perform(
    runner: ArmRunner,
    task: dict[str, Any],
    is_patched: bool,
    deadline: float = float("inf"),
) -> Told:
    folder, told = runner.workspace.new_worker_folder(), Told()
    arm = "gated" if is_patched else "stock"
    job = Job(
        runner.target, arm, None, runner.device, {}, setup=runner.setup, on_one_core=True, hunt=task
    )
    job.write(folder)
    events, last_heard = Events(folder), time.monotonic()
    with log_file(folder).open("wb") as log, runner.started(folder, log) as worker:
        while not (told.trouble or told.having("done")):
            await asyncio.sleep(_POLL_SECONDS)
            status = worker.poll()  # Before reading, so that no last event is missed.
            if news := events.receive():
                told.events += news
                last_heard = time.monotonic()
            limit = runner.timeout if told.having("ready") else _LEAST_START_SECONDS
            if told.having("done"):
                break
            if status is not None:
                said = [event["ended"] for event in told.having("ended")]
                told.trouble = said[0] if said else describe_exit(status)
            elif time.monotonic() > deadline:
                told.trouble = OUT_OF_TIME
            elif time.monotonic() - last_heard > limit:
                told.trouble = f"the worker hung for {limit:g} s"
    for event in told.having("facts"):
        runner.learn(event["facts"])
    lines = log_file(folder).read_text(errors="replace").strip().splitlines()
    told.last_words = "".join(
        [each for each in lines if not each.startswith("[transformers]")][-1:]
    )
    return told
