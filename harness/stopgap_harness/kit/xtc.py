"""XTC (exclude top choices): a reference that shares no code with mlx-lm, and the real sampler."""

import inspect
from collections.abc import Collection, Sequence
from typing import Any

from mlx_lm import sample_utils

from stopgap_harness.kit.batching.requests import Sampler
from stopgap_harness.kit.checks import require


def survivors(
    probabilities: Sequence[float], threshold: float, protected: Collection[int] = ()
) -> list[int]:
    """The tokens left when XTC fires: of those above the threshold, only the least likely."""
    cut_off = min((p for p in probabilities if p > threshold), default=1.0)
    return [token for token, p in enumerate(probabilities) if p <= cut_off or token in protected]


def distribution(
    probabilities: Sequence[float],
    threshold: float,
    protected: Collection[int] = (),
    temperature: float = 1.0,
) -> list[float]:
    """What is sampled from when XTC fires. Temperature reshapes the survivors only."""
    kept = survivors(probabilities, threshold, protected)
    weights = [p ** (1 / temperature) * (token in kept) for token, p in enumerate(probabilities)]
    return [weight / sum(weights) for weight in weights]


def sampler(
    probability: float = 1.0, threshold: float = 0.1, temperature: float = 1.0, **options: Any
) -> Sampler:
    """mlx-lm's own sampler, with XTC."""
    require_xtc()
    made: Sampler = sample_utils.make_sampler(
        temp=temperature, xtc_probability=probability, xtc_threshold=threshold, **options
    )
    return made


def require_xtc() -> None:
    make_sampler = getattr(sample_utils, "make_sampler", lambda: None)
    require("xtc_probability" in inspect.signature(make_sampler).parameters, "XTC", since="0.24.0")
