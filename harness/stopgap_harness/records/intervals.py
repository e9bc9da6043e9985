"""Medians with confidence intervals, and what the ratio of two sides shows."""

import math
import statistics
from collections.abc import Sequence
from typing import Literal

Difference = Literal["faster", "slower", "same", "inconclusive"]

CONFIDENCE = 0.99
# Of the throughput that a whole run records. A benchmark makes many comparisons, and asks more.
RUN_CONFIDENCE = 0.95
# With fewer, even the smallest and the largest value do not make a 99% interval.
FEWEST_ROUNDS = 8


def median_with_interval(
    values: Sequence[float], confidence: float = CONFIDENCE
) -> tuple[float, float, float]:
    """The interval is the sign test's. It assumes no distribution, so an outlier cannot move it."""
    count, ordered = len(values), sorted(values)
    if count < FEWEST_ROUNDS:
        raise ValueError(f"an interval needs {FEWEST_ROUNDS} values")
    rank, tail = 0, 1
    while 2 * (tail := tail + math.comb(count, rank + 1)) / 2**count <= 1 - confidence:
        rank += 1
    return statistics.median(ordered), ordered[rank], ordered[-1 - rank]


def finding(ratio: float, low: float, high: float, margin: float) -> Difference:
    """A ratio above 1 is faster. To count, a difference must be both sure and large."""
    if high < 1 - margin / 2 and ratio < 1 - margin:
        return "slower"
    if low > 1 + margin / 2 and ratio > 1 + margin:
        return "faster"
    return "same" if 1 - margin <= low and high <= 1 + margin else "inconclusive"
