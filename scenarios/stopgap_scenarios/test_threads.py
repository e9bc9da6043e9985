"""Sampling works on any thread."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import mlx.core as mx
from mlx_lm import sample_utils

from stopgap_harness.kit import control, expect, inputs, require, scenario, xtc
from stopgap_harness.kit.uncompiled import control_compiling

DIE = (0.5, 0.3, 0.15, 0.05)
DRAWS = 64


@scenario("seed-frozen-thread", faulty_in="mlx>=0.31.2,<0.32.1")
@inputs(
    "sampling",
    "draws_follow_the_seed",
    {"use": "draws", "thread": "other", "sampler": "temperature"},
)
def test_sampling_off_the_main_thread() -> None:
    """On a thread of its own, a sampler's draws vary and follow the seed."""
    require(hasattr(sample_utils, "make_sampler"), "make_sampler", since="0.20.0")
    sampler = sample_utils.make_sampler(temp=1.0)
    expect_live_draws(lambda logprobs: sampler(logprobs).item())


@scenario("seed-frozen-xtc-coin", faulty_in="mlx>=0.31.2,<0.32.1")
@inputs(
    "sampling",
    "draws_follow_the_seed",
    {"use": "draws", "thread": "other", "sampler": "apply_xtc", "rows": 2},
)
def test_xtc_coin_off_the_main_thread() -> None:
    """On a thread of its own, XTC with probability 0.5 fires on some steps and not on others."""
    xtc.require_xtc()
    expect_live_draws(
        lambda logprobs: sample_utils.apply_xtc(logprobs, 0.5, 0.1, []).argmax().item()
    )


def expect_live_draws(draw: Callable[[mx.array], int]) -> None:
    control_compiling()

    def draws(seed: int) -> list[int]:
        mx.random.seed(seed)
        return [draw(mx.log(mx.array([DIE]))) for _ in range(DRAWS)]

    control(len(set(draws(1))) > 1, "on the main thread, the draws vary")

    with ThreadPoolExecutor(1) as thread:
        one, again, two = thread.map(draws, [1, 1, 2])

    expect(len(set(one)) > 1, True, "the draws vary")
    expect(one == again, True, "a seed repeats")
    expect(one == two, False, "two seeds give the same draws")
