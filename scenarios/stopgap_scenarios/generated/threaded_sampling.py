"""On any thread, every kind of sampler varies its draws and follows the seed."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from random import Random
from typing import Any

import mlx.core as mx
from mlx_lm import sample_utils

from stopgap_harness.kit import expect
from stopgap_harness.kit.uncompiled import control_compiling

NEEDS_COMPILING = True

DIE = (0.4, 0.3, 0.25, 0.05)
DRAWS = 40
SAMPLERS: list[dict[str, Any]] = [
    {"temp": 1.0},
    {"temp": 1.0, "top_k": 3},
    {"temp": 1.0, "xtc_probability": 1.0, "xtc_threshold": 0.28},
    # So cold that only XTC's coin varies the draws.
    {"temp": 0.01, "xtc_probability": 0.5, "xtc_threshold": 0.1},
    {"temp": 1.0, "top_p": 0.9, "min_p": 0.1},
]
# What a server's own sampler is made of.
PARTS: dict[str, Callable[[mx.array], mx.array]] = {
    "categorical_sampling": lambda logprobs: sample_utils.categorical_sampling(logprobs, 1.0),
    "apply_xtc": lambda logprobs: sample_utils.apply_xtc(logprobs, 0.5, 0.1, []).argmax(axis=-1),
}


def inputs(chance: Random) -> Iterator[dict[str, Any]]:
    for sampler, rows, made_there in product(SAMPLERS, [1, 2], [False, True]):
        yield {"sampler": sampler, "rows": rows, "made_there": made_there}
    for function, rows in product(PARTS, [1, 2]):
        yield {"sampler": function, "rows": rows, "made_there": False}


def observe(sampler: dict[str, Any] | str, rows: int, made_there: bool) -> None:
    """`made_there` says whether the thread that samples also makes the sampler."""
    control_compiling()

    def make() -> Any:
        return PARTS[sampler] if isinstance(sampler, str) else sample_utils.make_sampler(**sampler)

    made_here = make()

    def draws(seed: int) -> list[int]:
        sample = make() if made_there else made_here
        mx.random.seed(seed)
        return [sample(mx.log(mx.array([DIE] * rows)))[-1].item() for _ in range(DRAWS)]

    with ThreadPoolExecutor(1) as thread:
        one, again, two = thread.map(draws, [1, 1, 2])
    expect(len(set(one)) > 1, True, "the draws vary")
    expect(one == again, True, "a seed repeats")
    expect(one == two, False, "two seeds give the same draws")
