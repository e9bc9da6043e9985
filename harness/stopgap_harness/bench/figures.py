"""What a benchmark run measured, and how its sides compare."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from stopgap_harness.bench.ratios import Finding, finding, median_with_interval
from stopgap_harness.bench.settings import BenchSettings

Case = tuple[str, int]
Samples = dict[Case, dict[str, list[float]]]

# Of the throughput that a whole run records. A benchmark makes many comparisons, and asks more.
RUN_CONFIDENCE = 0.95
SPEEDS = {"decode_tokens_per_s": 1, "prefill_tokens_per_s": 1, "first_token_ms": -1}


@dataclass(frozen=True)
class Side:
    target: str
    arm: str  # "stock" or "patched"
    mlx: str | None = None
    error: str | None = None

    def __str__(self) -> str:
        return f"{self.target} {self.arm}"


@dataclass(frozen=True)
class Measurement:
    side: str
    variant: str
    batch: int
    metric: str
    median: float
    low: float
    high: float


@dataclass(frozen=True)
class Comparison:
    side: str
    against: str
    variant: str
    batch: int
    metric: str
    ratio: float  # Of speeds: above 1, `side` is faster.
    low: float
    high: float
    finding: Finding
    same_mlx: bool


@dataclass(frozen=True)
class Bench:
    settings: BenchSettings
    sides: tuple[Side, ...]
    measurements: tuple[Measurement, ...]
    comparisons: tuple[Comparison, ...]

    def slower_by_over(self, percent: float) -> list[Comparison]:
        return [
            c for c in self.comparisons if c.finding == "slower" and c.ratio < 1 - percent / 100
        ]


@dataclass(frozen=True)
class Throughput:
    """Decode speed in one arm of a whole run."""

    target: str
    arm: str  # "stock" or "gated"
    tokens_per_s: float
    low: float
    high: float


@dataclass(frozen=True)
class ThroughputComparison:
    """Gated over stock on one target, and how both were timed. Or why they were not."""

    target: str
    batch: int
    rounds: int
    own_patches: tuple[str, ...] = ()  # Those of a project that the gated side had too.
    seconds: float = 0
    ratio: float | None = None
    low: float | None = None
    high: float | None = None
    error: str | None = None
    skipped: str | None = None


def run_interval(values: Sequence[float]) -> tuple[float, float, float]:
    return _rounded(median_with_interval(values, RUN_CONFIDENCE))


def summarise(settings: BenchSettings, samples: dict[Side, Samples]) -> Bench:
    measurements = [
        Measurement(str(side), *case, metric, *_rounded(median_with_interval(values)))
        for side, cases in samples.items()
        for case, metrics in cases.items()
        for metric, values in metrics.items()
    ]
    comparisons = [
        comparison
        for side, against in _pairs(list(samples))
        for comparison in _compare(side, against, samples, settings.margin)
    ]
    return Bench(settings, tuple(samples), tuple(measurements), tuple(comparisons))


def _pairs(sides: Sequence[Side]) -> Iterator[tuple[Side, Side]]:
    """Patched against its own stock, and each stock against the one before."""
    stock = {side.target: side for side in sides if side.arm == "stock"}
    yield from ((side, stock[side.target]) for side in sides if side.arm == "patched")
    yield from zip([*stock.values()][1:], stock.values(), strict=False)


def _compare(
    side: Side, against: Side, samples: dict[Side, Samples], margin: float
) -> Iterator[Comparison]:
    for case in (case for case in samples[side] if case in samples[against]):
        for metric, direction in SPEEDS.items():
            # Round by round, so that whatever slows the machine for a while slows both.
            pairs = zip(samples[side][case][metric], samples[against][case][metric], strict=True)
            ratio = median_with_interval([(ours / theirs) ** direction for ours, theirs in pairs])
            found = finding(*ratio, margin)
            yield Comparison(
                str(side),
                str(against),
                *case,
                metric,
                *_rounded(ratio),
                found,
                side.mlx == against.mlx,
            )


def _rounded(interval: tuple[float, float, float]) -> tuple[float, float, float]:
    median, low, high = (float(f"{each:.4g}") for each in interval)
    return median, low, high
