"""The benchmarks. They run inside a target, under pytest-benchmark, on the host's turns."""

import gc
import math
import os
import sys
import time
from collections import defaultdict
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import mlx.core as mx
import pytest

from stopgap_harness.kit import EngineFactory, Request, Thinker, batch_api, control, xtc
from stopgap_harness.wire.events import EVENT_PIPE, Events
from stopgap_harness.wire.settings import BenchSettings, Weights

SETTINGS = BenchSettings.from_environment(os.environ)
# mlx-lm takes this many requests into prefill at a time.
_PREFILL_BATCH = 8
_WARM_UPS = 2


@pytest.fixture(scope="session", autouse=True)
def _one_core() -> None:
    """On the tiny model, MLX's threads mostly wake each other, and across cores that is erratic."""
    if sys.platform == "linux" and Weights.from_environment(os.environ) is None:
        for thread in Path("/proc/self/task").iterdir():
            os.sched_setaffinity(int(thread.name), {max(os.sched_getaffinity(os.getppid()))})


@pytest.mark.parametrize(("variant", "batch"), SETTINGS.cases)
def test_throughput(benchmark: Any, thinker: Thinker, variant: str, batch: int) -> None:
    case = SETTINGS.cases.index((variant, batch))
    _wait_for_turn(case, -1)
    request, options = _request(thinker, variant, batch), _options(variant)
    samples = defaultdict(list)

    def one_round() -> None:
        for name, value in _measure(thinker, [request] * batch, options).items():
            samples[name].append(value)

    def take_turn() -> None:
        gc.collect(0)
        _wait_for_turn(case, len(samples["peak_memory_mb"]))

    for _ in range(_WARM_UPS):  # Kernels are compiled here, outside the clock.
        _measure(thinker, [request] * batch, options)
    benchmark.extra_info.update(variant=variant, batch=batch, samples=samples)
    benchmark.pedantic(one_round, setup=take_turn, rounds=SETTINGS.rounds)


def _request(thinker: Thinker, variant: str, batch: int) -> Request:
    opened = thinker.opened()
    # The first rows decode while the last ones wait for prefill, and all must last to the end.
    length = SETTINGS.tokens + 2 * math.ceil(batch / _PREFILL_BATCH) + 2
    backwards = islice(cycle(reversed(opened.prompt)), SETTINGS.prompt_tokens)
    opened = replace(opened, prompt=tuple(backwards)[::-1], max_tokens=length)
    # A budget that is watched at each step and never spent, so that every variant does like work.
    return opened.request(budget=length if variant == "budget" else None)


def _options(variant: str) -> dict[str, Any]:
    if variant == "stops":
        batch_api.require_stop_sequences()
        return {"stops": [(1, 1, 2), (2, 2, 1, 1), (3, 1, 3), (4, 4, 4, 4)]}
    return {"sampler": xtc.sampler(probability=0.5)} if variant == "xtc" else {}


def _measure(
    thinker: Thinker, requests: list[Request], options: dict[str, Any]
) -> dict[str, float]:
    mx.random.seed(0)
    mx.reset_peak_memory()
    engine = EngineFactory(thinker.model)(**options)
    began = _now()
    replies = engine.submit(*requests)
    while not any(reply.responses for reply in replies):
        engine.step()
    first_token = time.perf_counter()
    while engine.prefilling:
        engine.step()
    prefilled = _now()
    engine.step(SETTINGS.tokens)
    decoded = _now()
    control(len(engine.live) == len(requests), "every request decodes for the whole of the time")
    return {
        "prefill_tokens_per_s": len(requests) * SETTINGS.prompt_tokens / (prefilled - began),
        "decode_tokens_per_s": len(requests) * SETTINGS.tokens / (decoded - prefilled),
        "first_token_ms": (first_token - began) * 1000,
        "peak_memory_mb": mx.get_peak_memory() / 1e6,
    }


def _now() -> float:
    mx.synchronize(batch_api.generate.generation_stream)
    return time.perf_counter()


def _wait_for_turn(case: int, round: int) -> None:
    if Path(EVENT_PIPE).exists():  # Under plain pytest, there is nobody to take turns with.
        Events(Path()).wait_for_turn(case, round)
