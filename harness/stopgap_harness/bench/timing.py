"""Times several sides, each in several workers. Only one runs at a time, round by round."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from stopgap_harness.bench.summary import Samples
from stopgap_harness.records.runs import Arm
from stopgap_harness.running.pool import Pool
from stopgap_harness.running.supervisor import Worker
from stopgap_harness.system.machine import memory_bytes
from stopgap_harness.targets.environments import Testable
from stopgap_harness.wire.jobs import BENCHMARK_RESULTS
from stopgap_harness.wire.settings import BenchSettings

_WORKER_BYTES = 300e6  # Without a model.


@dataclass(frozen=True)
class Contender:
    target: Testable
    arm: Arm
    installers: Mapping[str, str]  # A project's own patches, by id.
    kept_off: Sequence[str] = ()  # The names that the one installer must leave alone.


@dataclass
class Timing:
    error: str | None = None
    is_lost: bool = False  # A worker crashed or hung, and the next would do the same.
    samples: Samples = field(default_factory=dict)
    documents: list[bytes] = field(default_factory=list)  # pytest-benchmark's own JSON, by process.


async def time_in_turns(
    pool: Pool,
    contenders: Sequence[Contender],
    settings: BenchSettings,
    on_case: Callable[[int, str, int], None] = lambda process, variant, batch: None,
) -> list[Timing]:
    """A side has one process at a time, and so one copy of the model."""
    timings = [Timing() for _ in contenders]
    for process in range(settings.processes):
        share = replace(settings, rounds=len(range(process, settings.rounds, settings.processes)))
        # Forwards and backwards in turn, so that no side gains by its place in the order.
        sides = [*zip(contenders, timings, strict=True)][:: -1 if process % 2 else 1]
        await _time_one_process(pool, sides, share, partial(on_case, process))
    _drop_incomplete(timings, settings.processes)
    return timings


@dataclass
class Turns:
    """Gathers one more process of each side at a time, for a caller that may stop at any."""

    pool: Pool
    contenders: Sequence[Contender]
    settings: BenchSettings  # Its rounds are those of one process.
    at_once: int  # How many sides may hold their model together. Others take turns by loading.
    timings: list[Timing] = field(init=False)
    _processes: int = 0

    def __post_init__(self) -> None:
        self.timings = [Timing() for _ in self.contenders]

    async def add_process(self) -> None:
        sides = [*zip(self.contenders, self.timings, strict=True)]
        groups = [sides[at : at + self.at_once] for at in range(0, len(sides), self.at_once)]
        order = -1 if self._processes % 2 else 1
        for group in groups[::order]:
            await _time_one_process(self.pool, group[::order], self.settings)
        self._processes += 1
        _drop_incomplete(self.timings, self._processes)


def copies_that_fit(pool: Pool) -> int:
    """Of a worker with the model. The system needs a share of the memory too."""
    weights = pool.plan.weights
    files = Path(weights.folder).glob("*.safetensors") if weights else ()
    stored = sum(file.stat().st_size for file in files)
    loaded = stored * 2 if pool.plan.device == "cpu" else stored  # There, they are cast to float32.
    return int(0.7 * memory_bytes() / (loaded + _WORKER_BYTES))


async def _time_one_process(
    pool: Pool,
    sides: Sequence[tuple[Contender, Timing]],
    settings: BenchSettings,
    on_case: Callable[[str, int], None] = lambda variant, batch: None,
) -> None:
    sides = [(contender, timing) for contender, timing in sides if not timing.is_lost]
    with ExitStack() as stack:
        workers = [
            stack.enter_context(
                pool.worker(
                    c.target,
                    c.arm,
                    settings.to_environment(),
                    installers=c.installers,
                    followed=c.kept_off,
                    is_benchmark=True,
                )
            )
            for c, _ in sides
        ]
        await _take_turns(workers, settings, on_case)
    for worker, (_, timing) in zip(workers, sides, strict=True):
        _collect(worker, settings.rounds, timing)


def _drop_incomplete(timings: Sequence[Timing], processes: int) -> None:
    for timing in timings:
        timing.samples = {
            case: metrics
            for case, metrics in timing.samples.items()
            if all(len(values) == processes for values in metrics.values())
        }


async def _take_turns(
    workers: Sequence[Worker], settings: BenchSettings, on_case: Callable[[str, int], None]
) -> None:
    for worker in workers:
        await worker.follow()
    while waiting := [each for each in workers if not (each.trouble or each.is_done)]:
        case, round = turn = min(each.latest["turn"] for each in waiting)
        if round < 0:  # The warm-up.
            on_case(*settings.cases[case])
        for worker in waiting[:: 1 if round % 2 else -1]:
            if worker.latest["turn"] == turn:
                await worker.take_turn()


def _collect(worker: Worker, rounds: int, timing: Timing) -> None:
    if worker.trouble:
        timing.error = f"{worker.trouble}: {worker.last_words()}".removesuffix(": ")
        timing.is_lost = True
        return
    timing.error = next(iter(worker.sent("failure")), timing.error)
    file = worker.folder / BENCHMARK_RESULTS
    if not (file.exists() and (document := file.read_bytes())):
        return
    timing.documents.append(document)
    for case in (each["extra_info"] for each in json.loads(document)["benchmarks"]):
        for metric, values in case["samples"].items():
            if len(values) == rounds:
                metrics = timing.samples.setdefault((case["variant"], case["batch"]), {})
                metrics.setdefault(metric, []).append(values)
