"""The throughput that a whole run records: one short benchmark a target, stock against gated."""

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from stopgap_harness.bench.summary import ratios, run_interval
from stopgap_harness.bench.timing import Contender, time_in_turns
from stopgap_harness.records.benchmarks import Throughput, ThroughputComparison
from stopgap_harness.records.runs import GATED, STOCK, Run
from stopgap_harness.running.pool import Pool
from stopgap_harness.system.machine import memory_bytes
from stopgap_harness.targets.environments import Testable
from stopgap_harness.targets.servers import RemoteServer
from stopgap_harness.wire.settings import BenchSettings, Weights

# A round has at least 16 steps, since `recurrent-graph-growth` does its work once in so many.
ON_THE_TINY_MODEL = BenchSettings(
    ["server"], [8], rounds=12, prompt_tokens=2, tokens=32, processes=4
)
ON_REAL_WEIGHTS = BenchSettings(["server"], [1], rounds=6, prompt_tokens=2, tokens=16, processes=3)


async def with_throughput(pool: Pool, targets: Sequence[Testable], run: Run) -> Run:
    """Call once the scenarios have run on these targets, and while nothing else does."""
    # Where no scenario could run, a benchmark would only fail in the same way.
    working = {result.target for result in run.results if result.outcome != "error"}
    timed = [t for t in targets if t.id in working and not isinstance(t, RemoteServer)]
    for done, target in enumerate(timed):
        pool.progress.bar(done, len(timed), f"throughput on {target.id}")
        figures, comparison = await _measure(pool, target)
        run = replace(
            run,
            throughput=(*run.throughput, *figures),
            throughput_comparisons=(*run.throughput_comparisons, comparison),
        )
    return run


async def _measure(pool: Pool, target: Testable) -> tuple[list[Throughput], ThroughputComparison]:
    weights, began = pool.plan.weights, time.monotonic()
    settings = ON_REAL_WEIGHTS if weights else ON_THE_TINY_MODEL
    (case,) = settings.cases
    own = pool.describe(target).gated_installers(pool.plan.selection.patches)
    method = ThroughputComparison(target.id, case[1], settings.rounds, tuple(own))
    method = replace(method, processes=settings.processes, steps=settings.tokens, variant=case[0])
    if weights and not _fits_twice(weights, pool.plan.device):
        return [], replace(method, skipped="two copies of the weights would not fit in memory")

    contenders = [Contender(target, STOCK, {}), Contender(target, GATED, own)]
    timings, speeds = await time_in_turns(pool, contenders, settings), {}
    for contender, timing in zip(contenders, timings, strict=True):
        if timing.error:
            return [], replace(method, error=f"{contender.arm}: {timing.error}")
        if case not in timing.samples:
            why = f"on its mlx, {target.id} cannot decode off the main thread, as a server does"
            return [], replace(method, skipped=why)
        speeds[contender.arm.name] = timing.samples[case]["decode_tokens_per_s"]

    ratio, low, high = run_interval(ratios(speeds["gated"], speeds["stock"]))
    return (
        [Throughput(target.id, arm, *run_interval(each)) for arm, each in speeds.items()],
        replace(
            method, ratio=ratio, low=low, high=high, seconds=round(time.monotonic() - began, 1)
        ),
    )


def _fits_twice(weights: Weights, device: str) -> bool:
    """Both sides hold the model at once, and the system needs a share of the memory too."""
    stored = sum(file.stat().st_size for file in Path(weights.folder).glob("*.safetensors"))
    loaded = stored * 2 if device == "cpu" else stored  # There, they are cast to float32.
    return 2 * loaded < 0.7 * memory_bytes()
