"""From the rounds of a benchmark to its medians and ratios."""

from collections.abc import Iterator, Sequence

from stopgap_harness.records.benchmarks import Bench, Comparison, Measurement, Side
from stopgap_harness.records.intervals import RUN_CONFIDENCE, finding, interval
from stopgap_harness.wire.settings import BenchSettings

Case = tuple[str, int]
Rounds = list[list[float]]  # The values of each process.
Samples = dict[Case, dict[str, Rounds]]

SPEEDS = {"decode_tokens_per_s": 1, "prefill_tokens_per_s": 1, "first_token_ms": -1}


def run_interval(values: Rounds) -> tuple[float, float, float]:
    return _rounded(interval(values, RUN_CONFIDENCE))


def ratios(ours: Rounds, theirs: Rounds) -> Rounds:
    """Round by round, so that whatever slows the machine for a while slows both."""
    return [
        [one / other for one, other in zip(*processes, strict=True)]
        for processes in zip(ours, theirs, strict=True)
    ]


def summarise(settings: BenchSettings, samples: dict[Side, Samples]) -> Bench:
    measurements = [
        Measurement(str(side), *case, metric, *_rounded(interval(values)))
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
            both = samples[side][case][metric], samples[against][case][metric]
            ratio = interval(ratios(*both[::direction]))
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


def _rounded(figures: tuple[float, float, float]) -> tuple[float, float, float]:
    median, low, high = (float(f"{each:.4g}") for each in figures)
    return median, low, high
