"""mlx-lm's samplers, called as a generator calls them: on a batch of rows, or again and again."""

import math
import os
import zlib
from collections.abc import Callable
from typing import Any

import mlx.core as mx
import numpy as np
from mlx_lm import sample_utils

from stopgap_harness.kit import xtc
from stopgap_harness.kit.checks import NotApplicable, expect
from stopgap_harness.kit.uncompiled import uncompiled_on_cpu
from stopgap_harness.kit.workloads.threads import THREADS
from stopgap_harness.kit.workloads.workload import Dimensions, Given, Workload
from stopgap_harness.wire.observations import DTYPES

Draw = Callable[[mx.array], mx.array]

_TOKENS, _DRAWS = 8, 40
_ROWS_TO_ROUND = 8192  # In float16, rounding decides for about one row in a thousand.
_DIE = (0.4, 0.3, 0.25, 0.05)
_SAMPLERS: dict[str, Callable[[], Draw]] = {
    "temperature": lambda: sample_utils.make_sampler(temp=1.0),
    "top_k": lambda: sample_utils.make_sampler(temp=1.0, top_k=3),
    "top_p and min_p": lambda: sample_utils.make_sampler(temp=1.0, top_p=0.9, min_p=0.1),
    "XTC": lambda: xtc.sampler(1.0, 0.28),
    "XTC's coin": lambda: xtc.sampler(0.5, 0.1, temperature=0.01),
    # What a server's own sampler is made of.
    "categorical_sampling": lambda: lambda rows: sample_utils.categorical_sampling(rows, 1.0),
    "apply_xtc": lambda: lambda rows: sample_utils.apply_xtc(rows, 0.5, 0.1, []).argmax(axis=-1),
}
_OF_DRAWS: Dimensions = {"sampler": [*_SAMPLERS], "is_made_here": [True, False], "rows": [1, 2]}
_OF_A_BATCH: Dimensions = {
    "shape": [[2], [1], [3], [9], [33], [1, 2], [2, 1], [2, 3]],
    "dtype": DTYPES,
    "spared": [[], [0], [0, 3]],
    "threshold": [0.1, 0.0, 0.05, 0.2, 0.5, 0.75, -0.1],
    "probability": [1.0, 0.0, 1.5],
    "through": ["apply_xtc", "make_sampler"],
    "distributions": [0, 1, 2, 3],
}
_made_at_import = {name: make() for name, make in _SAMPLERS.items()}


def _run(given: Given) -> dict[str, Any]:
    if given.use == "draws":
        return _draws(given)
    with uncompiled_on_cpu():  # Each threshold and type would take a run of g++.
        try:
            return _batch(given)
        except ValueError:
            if 0 <= given.threshold <= 0.5 and given.probability <= 1:
                raise
            return {"together": "refused"}


def _draws(given: Given) -> dict[str, Any]:
    if "MLX_DISABLE_COMPILE" in os.environ:
        raise NotApplicable("draws can freeze only in compiled code")

    def after_seed(seed: int) -> list[int]:
        sample = (
            _SAMPLERS[given.sampler]() if given.is_made_here else _made_at_import[given.sampler]
        )
        mx.random.seed(seed)
        return [sample(mx.log(mx.array([_DIE] * given.rows)))[-1].item() for _ in range(_DRAWS)]

    return {"draws": [after_seed(seed) for seed in (1, 1, 2)]}


def _batch(given: Given) -> dict[str, Any]:
    xtc.require_xtc()
    chance = np.random.default_rng(given.distributions)
    rows = mx.log(mx.array(chance.dirichlet([1] * _TOKENS, math.prod(given.shape))))

    def choices(batch: mx.array) -> Any:
        if given.through == "apply_xtc":
            typed = batch.astype(getattr(mx, given.dtype))
            left = sample_utils.apply_xtc(typed, given.probability, given.threshold, given.spared)
            return mx.isfinite(left).reshape(-1, _TOKENS).tolist()
        # So cold that the likeliest token that is left wins.
        sampler = xtc.sampler(
            given.probability, given.threshold, 1e-6, xtc_special_tokens=given.spared
        )
        return sampler(batch).reshape(-1, 1).tolist()

    together = choices(rows.reshape(*given.shape, _TOKENS))
    alone = [choices(row[None])[0] for row in rows]
    return {"together": together, "alone": alone, "rounding": _rounding(given)}


def _rounding(given: Given) -> list[Any] | None:
    """Which of very many tokens are left, as a checksum, and in which type."""
    if given.dtype == DTYPES[0]:
        return None
    rows = np.log(np.random.default_rng(0).dirichlet([1] * _TOKENS, _ROWS_TO_ROUND))
    typed = mx.array(rows, getattr(mx, given.dtype))
    left = sample_utils.apply_xtc(typed, given.probability, given.threshold, given.spared)
    return [zlib.crc32(np.array(mx.isfinite(left)).tobytes()), str(left.dtype)]


SAMPLING = Workload(
    "sampling",
    {"use": ["batch", "draws"], "thread": THREADS, **_OF_DRAWS, **_OF_A_BATCH},
    _run,
    answer=lambda session: [session.get("together"), session.get("rounding")],
    varied=lambda given: {
        "thread": THREADS,
        **(_OF_DRAWS if given.use == "draws" else _OF_A_BATCH),
    },
)


@SAMPLING.rule
def each_row_is_as_alone(given: Given, session: dict[str, Any]) -> None:
    rows = zip(session["together"], session["alone"], strict=True) if "alone" in session else ()
    expect([at for at, (found, alone) in enumerate(rows) if found != alone], [], "rows that differ")


@SAMPLING.rule
def draws_follow_the_seed(given: Given, session: dict[str, Any]) -> None:
    if "draws" in session:
        one, again, two = session["draws"]
        expect(len(set(one)) > 1, True, "the draws vary")
        expect(one == again, True, "a seed repeats")
        expect(one == two, False, "two seeds give the same draws")
