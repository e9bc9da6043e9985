"""Times several sides, each in several workers. Only one runs at a time, round by round."""

import json
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from stopgap_harness.bench.summary import Samples
from stopgap_harness.running.pool import Pool
from stopgap_harness.running.runner import run_once
from stopgap_harness.running.sides import Side
from stopgap_harness.running.supervisor import Worker
from stopgap_harness.system.machine import free_memory_bytes
from stopgap_harness.targets.environments import Testable
from stopgap_harness.wire.jobs import BENCHMARK_RESULTS, Work
from stopgap_harness.wire.settings import BenchSettings

_WORKER_BYTES = 300e6  # Without a model.
_SHARE_OF_MEMORY = 0.7  # The rest is for caches, and for whatever else runs.


@dataclass
class Timing:
    error: str | None = None
    is_starved: bool = False  # That error is the machine's.
    is_lost: bool = False  # A worker crashed or hung, and the next would do the same.
    samples: Samples = field(default_factory=dict)
    documents: list[bytes] = field(default_factory=list)  # pytest-benchmark's own JSON, by process.


async def time_sides(
    pool: Pool,
    sides: Sequence[Side],
    settings: BenchSettings,
    keeps_pairs: bool = False,
    on_case: Callable[[int, str, int], None] = lambda process, variant, batch: None,
) -> AsyncIterator[list[Timing]]:
    """The figures so far, after each further process of each side. The caller may stop at any.

    With `keeps_pairs`, each side at an even place is always timed together with the next.
    """
    timings = [Timing() for _ in sides]
    # Sides whose models do not fit in memory together take turns by loading.
    at_once = await copies_that_fit(pool, sides[0].target)
    at_once = max(1, at_once // 2 * 2 if keeps_pairs else at_once)
    pairs = [*zip(sides, timings, strict=True)]
    groups = [pairs[at : at + at_once] for at in range(0, len(pairs), at_once)]
    for process in range(settings.processes):
        share = replace(settings, rounds=len(range(process, settings.rounds, settings.processes)))
        order = -1 if process % 2 else 1  # So that no side gains by its place.
        for group in groups[::order]:
            await _time_one_process(pool, group[::order], share, partial(on_case, process))
        _drop_incomplete(timings, process + 1)
        yield timings


async def copies_that_fit(pool: Pool, target: Testable) -> int:
    """Of a worker with the model. Metal wires its weights, so too many can freeze a Mac."""
    weights, room = pool.plan.weights, float(free_memory_bytes())
    files = Path(weights.folder).glob("*.safetensors") if weights else ()
    stored = sum(file.stat().st_size for file in files)
    loaded = stored * 2 if pool.plan.device == "cpu" else stored  # There, they are cast to float32.
    if weights and pool.plan.device == "metal":
        if not any(facts.get("working_set_mb") for facts in pool.facts.values()):
            await run_once(pool, Side(target), Work("nothing"))
        recommended = (facts.get("working_set_mb") or 0 for facts in pool.facts.values())
        room = min(room, max(recommended) * 1e6)
    return int(_SHARE_OF_MEMORY * room / (loaded + _WORKER_BYTES))


async def _time_one_process(
    pool: Pool,
    sides: Sequence[tuple[Side, Timing]],
    settings: BenchSettings,
    on_case: Callable[[str, int], None],
) -> None:
    sides = [(side, timing) for side, timing in sides if not timing.is_lost]
    work, variables = Work("benchmark"), settings.to_environment()
    with ExitStack() as stack:
        workers = [stack.enter_context(pool.worker(s, work, variables=variables)) for s, _ in sides]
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
