"""Times several sides, each in several workers. Only one runs at a time, round by round."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path

from stopgap_harness.bench.summary import Samples
from stopgap_harness.records.runs import STOCK, Arm
from stopgap_harness.running.own_tests import follow
from stopgap_harness.running.pool import Pool
from stopgap_harness.running.supervisor import Worker
from stopgap_harness.system.machine import free_memory_bytes
from stopgap_harness.targets.environments import Testable
from stopgap_harness.wire.jobs import BENCHMARK_RESULTS
from stopgap_harness.wire.settings import BenchSettings

_WORKER_BYTES = 300e6  # Without a model.
_SHARE_OF_MEMORY = 0.7  # The rest is for caches, and for whatever else runs.


@dataclass(frozen=True)
class Contender:
    target: Testable
    arm: Arm
    installers: Mapping[str, str]  # A project's own patches, by id.
    kept_off: Sequence[str] = ()  # The names that the one installer must leave alone.


@dataclass
class Timing:
    error: str | None = None
    is_starved: bool = False  # That error is the machine's.
    is_lost: bool = False  # A worker crashed or hung, and the next would do the same.
    samples: Samples = field(default_factory=dict)
    documents: list[bytes] = field(default_factory=list)  # pytest-benchmark's own JSON, by process.


@dataclass
class Turns:
    """Gathers one more process of each side at a time, for a caller that may stop at any."""

    pool: Pool
    contenders: Sequence[Contender]
    settings: BenchSettings  # Its rounds are those of one process.
    keeps_pairs: bool = False  # Each side at an even place is timed together with the next.
    timings: list[Timing] = field(init=False)
    _processes: int = 0

    def __post_init__(self) -> None:
        self.timings = [Timing() for _ in self.contenders]

    async def add_process(
        self, rounds: int | None = None, on_case: Callable[[str, int], None] = lambda *_: None
    ) -> None:
        """Sides whose models do not fit in memory together take turns by loading."""
        at_once = await copies_that_fit(self.pool, self.contenders[0].target)
        at_once = max(1, at_once // 2 * 2 if self.keeps_pairs else at_once)
        sides = [*zip(self.contenders, self.timings, strict=True)]
        groups = [sides[at : at + at_once] for at in range(0, len(sides), at_once)]
        settings = replace(self.settings, rounds=rounds or self.settings.rounds)
        # Forwards and backwards in turn, so that no side gains by its place in the order.
        order = -1 if self._processes % 2 else 1
        for group in groups[::order]:
            await _time_one_process(self.pool, group[::order], settings, on_case)
        self._processes += 1
        _drop_incomplete(self.timings, self._processes)


async def copies_that_fit(pool: Pool, target: Testable) -> int:
    """Of a worker with the model. Metal wires its weights, so too many can freeze a Mac."""
    weights, room = pool.plan.weights, float(free_memory_bytes())
    files = Path(weights.folder).glob("*.safetensors") if weights else ()
    stored = sum(file.stat().st_size for file in files)
    loaded = stored * 2 if pool.plan.device == "cpu" else stored  # There, they are cast to float32.
    if weights and pool.plan.device == "metal":
        if not any(facts.get("working_set_mb") for facts in pool.facts.values()):
            await follow(pool, target, STOCK)
        recommended = (facts.get("working_set_mb") or 0 for facts in pool.facts.values())
        room = min(room, max(recommended) * 1e6)
    return int(_SHARE_OF_MEMORY * room / (loaded + _WORKER_BYTES))


async def _time_one_process(
    pool: Pool,
    sides: Sequence[tuple[Contender, Timing]],
    settings: BenchSettings,
    on_case: Callable[[str, int], None],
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
        timing.is_lost, timing.is_starved = True, worker.ending == "starved"
        return
    timing.error = next(iter(worker.sent("failure")), timing.error)
    if shortage := timing.error and worker.shortage(timing.error):
        timing.error, timing.is_starved = shortage, True
    file = worker.folder / BENCHMARK_RESULTS
    if not (file.exists() and (document := file.read_bytes())):
        return
    timing.documents.append(document)
    for case in (each["extra_info"] for each in json.loads(document)["benchmarks"]):
        for metric, values in case["samples"].items():
            if len(values) == rounds:
                metrics = timing.samples.setdefault((case["variant"], case["batch"]), {})
                metrics.setdefault(metric, []).append(values)
