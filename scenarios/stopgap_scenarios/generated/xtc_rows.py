"""Under XTC, each row of a batch keeps the tokens that it keeps alone."""

import math
from collections.abc import Iterator
from itertools import product
from random import Random
from typing import Any

import mlx.core as mx
import numpy as np
from mlx_lm import sample_utils

from stopgap_harness.kit import expect, xtc

TOKENS = 8


def inputs(chance: Random) -> Iterator[dict[str, Any]]:
    shapes = [[1], [2], [3], [9], [33], [1, 2], [2, 1], [2, 3]]
    types = ["float32", "float16", "bfloat16"]
    for shape, dtype, spared, sampled in product(shapes, types, [[], [0, 3]], [False, True]):
        if sampled and dtype != "float32":  # They are too coarse for such a cold sampler.
            continue
        settings = {"threshold": chance.choice([0.0, 0.05, 0.1, 0.2]), "seed": chance.randrange(99)}
        yield {"shape": shape, "dtype": dtype, "spared": spared, "sampled": sampled} | settings


def observe(
    shape: list[int], dtype: str, spared: list[int], sampled: bool, threshold: float, seed: int
) -> Any:
    """With `sampled` it goes through `make_sampler`, and otherwise through `apply_xtc` itself."""
    xtc.require_xtc()
    rows = np.random.default_rng(seed).dirichlet([1] * TOKENS, math.prod(shape))
    logprobs = mx.log(mx.array(rows)).astype(getattr(mx, dtype))

    def choices(batch: mx.array) -> Any:
        if sampled:  # So cold that the likeliest token that is left wins, or one as likely.
            tokens = xtc.sampler(1.0, threshold, 1e-6, xtc_special_tokens=spared)(batch)
            return mx.take_along_axis(batch, tokens[..., None], axis=-1).reshape(-1, 1).tolist()
        left = sample_utils.apply_xtc(batch, 1.0, threshold, spared)
        return mx.isfinite(left).reshape(-1, TOKENS).tolist()

    alone = [choices(row[None])[0] for row in logprobs]
    together = choices(logprobs.reshape(*shape, TOKENS))
    expect([at for at, row in enumerate(alone) if together[at] != row], [], "rows that differ")
    return together
