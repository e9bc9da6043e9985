"""The benchmarks. They run inside a target, under pytest-benchmark, on the host's turns."""

import gc
import math
import os
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import mlx.core as mx
import pytest
from mlx_lm.sample_utils import make_sampler

from stopgap_harness.kit import (
    EngineFactory,
    Request,
    Thinker,
    batch_api,
    control,
    small_model,
    xtc,
)
from stopgap_harness.kit.models.random import random_model
from stopgap_harness.kit.models.scripted import Model
from stopgap_harness.kit.models.small import CONFIGS
from stopgap_harness.kit.workloads.threads import on_thread, require_generation_here
from stopgap_harness.wire.events import EVENT_PIPE, Events
from stopgap_harness.wire.settings import BenchSettings, Weights

Figures = dict[str, float]

SETTINGS = BenchSettings.from_environment(os.environ)
# mlx-lm takes this many requests into prefill at a time.
_PREFILL_BATCH = 8
_WARM_UP_STEPS = 8
# As in real hybrids, most layers are recurrent, and the model reads the counters of only one.
_HYBRID: dict[str, Any] = {
    "num_hidden_layers": 4,
    "layer_types": ["conv", "conv", "conv", "full_attention"],
    "norm_eps": 1e-5,
    "conv_bias": False,
    "conv_L_cache": 3,
    "block_dim": 32,
    "block_ff_dim": 64,
    "block_multiple_of": 8,
    "block_ffn_dim_multiplier": 1.0,
    "block_auto_adjust_ff_dim": False,
}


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
    model = _hybrid_like(thinker.model) if variant == "hybrid" else thinker.model
    if SETTINGS.arch:
        if SETTINGS.config:
            CONFIGS[SETTINGS.arch] = SETTINGS.config
        tokens = thinker.model.module.args.vocab_size
        model = Model(SETTINGS.arch, small_model(SETTINGS.arch, vocab_size=tokens))
    requests = [_request(thinker, variant, batch)] * batch
    measure = partial(_measure, model, requests, _options(variant))
    if variant == "server":
        measure = partial(_on_the_generation_thread, measure)
    samples = defaultdict(list)

    def one_round() -> None:
        for name, value in measure(SETTINGS.tokens).items():
            samples[name].append(value)

    def take_turn() -> None:
        gc.collect(0)
        _wait_for_turn(case, len(samples["peak_memory_mb"]))

    measure(min(SETTINGS.tokens, _WARM_UP_STEPS))  # Kernels are compiled here, outside the clock.
    benchmark.extra_info.update(variant=variant, batch=batch, samples=samples)
    benchmark.pedantic(one_round, setup=take_turn, rounds=SETTINGS.rounds)
    # A process that ends takes the core for a while, which would halve the next one's last round.
    _wait_for_turn(case, SETTINGS.rounds)


def _hybrid_like(llama: Model) -> Model:
    """It has the llama's tokens, so it can be given the same requests."""
    return random_model("lfm2", vocab_size=llama.module.args.vocab_size, **_HYBRID)


def _on_the_generation_thread(measure: Callable[[int], Figures], steps: int) -> Figures:
    """A server never decodes on the main thread, and compiled samplers behave otherwise there."""
    on_thread("other", require_generation_here)
    return on_thread("other", partial(measure, steps))


def _request(thinker: Thinker, variant: str, batch: int) -> Request:
    opened = thinker.opened()
    # The first rows decode while the last ones wait for prefill, and all must last to the end.
    length = SETTINGS.tokens + 2 * math.ceil(batch / _PREFILL_BATCH) + 2
    backwards = islice(cycle(reversed(opened.prompt)), SETTINGS.prompt_tokens)
    opened = replace(opened, prompt=tuple(backwards)[::-1], max_tokens=length)
    # A budget that is watched at each step and never spent, so that every variant does like work.
    request = opened.request(budget=length if variant == "budget" else None)
    if variant == "server":  # It gives each request a sampler of its own.
        return replace(request, sampler=make_sampler(temp=0.7, top_p=0.9))
    return request


def _options(variant: str) -> dict[str, Any]:
    if variant == "stops":
        batch_api.require_stop_sequences()
        return {"stops": [(1, 1, 2), (2, 2, 1, 1), (3, 1, 3), (4, 4, 4, 4)]}
    return {"sampler": xtc.sampler(probability=0.5)} if variant == "xtc" else {}


def _measure(model: Model, requests: list[Request], options: dict[str, Any], steps: int) -> Figures:
    mx.random.seed(0)
    mx.reset_peak_memory()
    engine = EngineFactory(model)(**options)
    began = _now()
    replies = engine.submit(*requests)
    while not any(reply.responses for reply in replies):
        engine.step()
    first_token = time.perf_counter()
    while engine.prefilling:
        engine.step()
    prefilled = _now()
    engine.step(steps)
    decoded = _now()
    control(len(engine.live) == len(requests), "every request decodes for the whole of the time")
    return {
        "prefill_tokens_per_s": len(requests) * SETTINGS.prompt_tokens / (prefilled - began),
        "decode_tokens_per_s": len(requests) * steps / (decoded - prefilled),
        "first_token_ms": (first_token - began) * 1000,
        "peak_memory_mb": mx.get_peak_memory() / 1e6,
    }


def _now() -> float:
    mx.synchronize(batch_api.generate.generation_stream)
    return time.perf_counter()


def _wait_for_turn(case: int, round: int) -> None:
    if Path(EVENT_PIPE).exists():  # Under plain pytest, there is nobody to take turns with.
        Events(Path()).wait_for_turn(case, round)
