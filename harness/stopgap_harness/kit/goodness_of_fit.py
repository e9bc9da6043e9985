"""Goodness of fit of sampled tokens to known distributions.

Each token's count gets an exact two-sided binomial test, and the Bonferroni correction covers all
of them. Unlike chi-squared this needs no large sample, so the false-alarm rate is a true bound.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

FALSE_ALARM_RATE = 1e-6


@dataclass(frozen=True)
class Sample:
    """Tokens drawn independently, and each token's expected probability."""

    tokens: Sequence[int]
    expected: Sequence[float]

    def __post_init__(self) -> None:
        if not self.tokens:
            raise ValueError("an empty sample would fit anything")

    def observed(self) -> list[float]:
        counts = Counter(self.tokens)
        return [counts[token] / len(self.tokens) for token in range(len(self.expected))]

    def distance(self) -> float:
        """Total variation distance: 0 for a perfect match, 1 for nothing in common."""
        return 1 - sum(map(min, self.observed(), self.expected))

    def p_value(self) -> float:
        counts = Counter(self.tokens)
        if not counts.keys() <= set(range(len(self.expected))):
            return 0.0
        smallest = min(
            _binomial_test(counts[token], len(self.tokens), probability)
            for token, probability in enumerate(self.expected)
        )
        return min(1.0, smallest * len(self.expected))


def misfits(samples: Mapping[str, Sample]) -> list[str]:
    """Name the samples that do not fit. Right samples get any name at most FALSE_ALARM_RATE."""
    level = FALSE_ALARM_RATE / len(samples)
    return [name for name, sample in samples.items() if sample.p_value() < level]


def summary(samples: Mapping[str, Sample]) -> dict[str, Any]:
    """The metrics to record."""
    return {
        "false_alarm_rate": FALSE_ALARM_RATE,
        "largest_distance": round(max(sample.distance() for sample in samples.values()), 3),
        "distributions": {
            name: {
                "draws": len(sample.tokens),
                "observed": [round(p, 3) for p in sample.observed()],
                "expected": [round(p, 3) for p in sample.expected],
                "distance": round(sample.distance(), 3),
                "p_value": float(f"{sample.p_value():.2g}"),
            }
            for name, sample in samples.items()
        },
    }


def _binomial_test(hits: int, draws: int, probability: float) -> float:
    """Twice the probability of a count at least this far out on its side of the mean."""
    if not 0 < probability < 1:
        return float(hits == round(draws * probability))
    tail = range(hits + 1) if hits < draws * probability else range(hits, draws + 1)
    return 2 * sum(_binomial_mass(count, draws, probability) for count in tail)


def _binomial_mass(hits: int, draws: int, probability: float) -> float:
    ways = math.lgamma(draws + 1) - math.lgamma(hits + 1) - math.lgamma(draws - hits + 1)
    return math.exp(ways + hits * math.log(probability) + (draws - hits) * math.log1p(-probability))
