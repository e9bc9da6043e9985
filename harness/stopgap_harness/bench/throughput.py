"""The throughput that a whole run records: one short benchmark a target, stock against gated."""

import time
from dataclasses import replace
from pathlib import Path

from stopgap_harness.arms import ArmRunner
from stopgap_harness.bench.figures import Throughput, ThroughputComparison, run_interval
from stopgap_harness.bench.settings import BenchSettings
from stopgap_harness.bench.timing import Contender, time_in_turns
from stopgap_harness.devices import memory_bytes
from stopgap_harness.weights import Weights

# Many short rounds: a busy moment then spoils few of them, and the median ignores those.
ON_THE_TINY_MODEL = BenchSettings(["plain"], [8], rounds=60, prompt_tokens=2, tokens=8)
ON_REAL_WEIGHTS = BenchSettings(["plain"], [1], rounds=12, prompt_tokens=2, tokens=8)


def measure_throughput(
    runner: ArmRunner, weights: Weights | None
) -> tuple[list[Throughput], ThroughputComparison]:
    """Call once the runner's arms have run, and while nothing else does."""
    settings, began = ON_REAL_WEIGHTS if weights else ON_THE_TINY_MODEL, time.monotonic()
    (case,), own = settings.cases, runner.gated_installers
    method = ThroughputComparison(runner.target, case[1], settings.rounds, tuple(own))
    if weights and not _fits_twice(weights, runner.device):
        return [], replace(method, skipped="two copies of the weights would not fit in memory")

    contenders = [Contender(runner, "stock", {}), Contender(runner, "gated", own)]
    speeds = {}
    for contender, timing in zip(contenders, time_in_turns(contenders, settings), strict=True):
        if timing.error or case not in timing.samples:
            return [], replace(method, error=f"{contender.arm}: {timing.error or 'it did not run'}")
        speeds[contender.arm] = timing.samples[case]["decode_tokens_per_s"]

    # Round by round, so that whatever slows the machine for a while slows both.
    rounds = zip(speeds["gated"], speeds["stock"], strict=True)
    ratio, low, high = run_interval([gated / stock for gated, stock in rounds])
    return (
        [Throughput(runner.target, arm, *run_interval(each)) for arm, each in speeds.items()],
        replace(
            method, ratio=ratio, low=low, high=high, seconds=round(time.monotonic() - began, 1)
        ),
    )


def _fits_twice(weights: Weights, device: str) -> bool:
    """Both sides hold the model at once, and the system needs a share of the memory too."""
    stored = sum(file.stat().st_size for file in Path(weights.folder).glob("*.safetensors"))
    loaded = stored * 2 if device == "cpu" else stored  # There, they are cast to float32.
    return 2 * loaded < 0.7 * memory_bytes()
