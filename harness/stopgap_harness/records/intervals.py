"""Figures with confidence intervals, and what the ratio of two sides shows."""

import functools
import math
import statistics
from bisect import bisect
from collections.abc import Sequence
from itertools import accumulate
from typing import Literal

Difference = Literal["faster", "slower", "same", "inconclusive"]

CONFIDENCE = 0.99
# Of the throughput that a whole run records. A benchmark makes many comparisons, and asks more.
RUN_CONFIDENCE = 0.95
_ANGLES = 50_000


def interval(
    processes: Sequence[Sequence[float]], confidence: float = CONFIDENCE
) -> tuple[float, float, float]:
    """The geometric mean of the medians of each process's rounds, with Student's interval.

    A process can be slow for all its life, so its rounds together count as one observation.
    """
    logs = [math.log(statistics.median(rounds)) for rounds in processes]
    mean, error = statistics.fmean(logs), statistics.stdev(logs) / math.sqrt(len(logs))
    reach = _students_t(confidence, len(logs) - 1) * error
    return math.exp(mean), math.exp(mean - reach), math.exp(mean + reach)


@functools.cache
def _students_t(confidence: float, degrees: int) -> float:
    """With t = sqrt(degrees) * tan(angle), the angle's density is cos(angle) ** (degrees - 1)."""
    step = math.pi / 2 / _ANGLES
    masses = [*accumulate(math.cos((n + 0.5) * step) ** (degrees - 1) for n in range(_ANGLES))]
    return math.sqrt(degrees) * math.tan((bisect(masses, confidence * masses[-1]) + 0.5) * step)


def finding(ratio: float, low: float, high: float, margin: float) -> Difference:
    """A ratio above 1 is faster. To count, a difference must be both sure and large."""
    if high < 1 - margin / 2 and ratio < 1 - margin:
        return "slower"
    if low > 1 + margin / 2 and ratio > 1 + margin:
        return "faster"
    return "same" if 1 - margin <= low and high <= 1 + margin else "inconclusive"
