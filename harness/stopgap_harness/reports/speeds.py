"""The figures of a benchmark run, as tables and sentences."""

from stopgap_harness.records.benchmarks import Bench, Comparison, Measurement
from stopgap_harness.records.intervals import CONFIDENCE
from stopgap_harness.reports.grids import Grid
from stopgap_harness.system.text import short

TITLES = {
    "decode_tokens_per_s": "decode tokens/s",
    "prefill_tokens_per_s": "prefill tokens/s",
    "first_token_ms": "first token, ms",
    "peak_memory_mb": "peak memory, MB",
}


def figures(bench: Bench) -> list[Grid]:
    """A table for each side."""
    tables: dict[str, list[Measurement | Comparison]] = {}
    for each in bench.measurements:
        tables.setdefault(each.side, []).append(each)
    return [_grid(title, cells) for title, cells in tables.items()]


def ratios(bench: Bench) -> list[Grid]:
    """A table for each pair of sides."""
    tables: dict[str, list[Measurement | Comparison]] = {}
    for each in bench.comparisons:
        tables.setdefault(f"{each.side} / {each.against}", []).append(each)
    return [_grid(title, cells) for title, cells in tables.items()]


def remarks(bench: Bench) -> list[str]:
    mlx = {str(side): side.mlx for side in bench.sides}
    unlike = {(each.side, each.against) for each in bench.comparisons if not each.same_mlx}
    lines = [f"{side}: {side.error}" for side in bench.sides if side.error]
    lines += [
        f"{side} ran on mlx {mlx[side]} and {against} on mlx {mlx[against]}, so their ratio is not "
        "mlx-lm's alone."
        for side, against in sorted(unlike)
    ]
    for side in (str(each) for each in bench.sides if bench.patch and each.arm == "patched"):
        lines += _advice(bench, side)
    settings = bench.settings
    method = (
        f"Medians of {settings.rounds} interleaved rounds{shared_by(settings.processes)}, with "
        f"{CONFIDENCE:.0%} intervals, on mlx "
        f"{', '.join(sorted({version for version in mlx.values() if version})) or 'unknown'}. A "
        f"ratio above 1 is faster, and 'same' means within {settings.margin * 100:g}%."
    )
    return [*map(short, lines), method]


def _advice(bench: Bench, side: str) -> list[str]:
    """Timing is never a verdict."""
    own = [
        each for each in bench.comparisons if each.side == side and each.against.endswith("stock")
    ]
    findings = {each.finding for each in own if each.metric.endswith("tokens_per_s")}
    model = f"a tiny {bench.settings.arch}" if bench.settings.arch else "this model"
    if "faster" in findings:
        found = "is faster on than off"
    elif "inconclusive" in findings:
        found = "cannot be told from noise: give more --rounds"
    else:
        found = "is no longer faster. Time your own model, with --model, before you drop it"
    return [f"{side}: on {model}, {bench.patch} {found}."] if findings else []


def shared_by(processes: int) -> str:
    return f", averaged over {processes} processes a side" if processes > 1 else ""


def case_name(figure: Measurement | Comparison) -> str:
    return f"{figure.variant}, batch {figure.batch}"


def show(figure: Measurement | Comparison) -> str:
    if isinstance(figure, Comparison):
        return f"{figure.ratio:.3f} ({figure.low:.2f}-{figure.high:.2f}) {figure.finding}"
    return with_interval(figure.median, figure.low, figure.high)


def with_interval(*figures: float) -> str:
    median, low, high = (f"{each:.0f}" if each >= 100 else f"{each:.3g}" for each in figures)
    return median if low == high else f"{median} ({low}-{high})"


def _grid(title: str, cells: list[Measurement | Comparison]) -> Grid:
    metrics = [metric for metric in TITLES if any(each.metric == metric for each in cells)]
    shown = {(case_name(each), each.metric): show(each) for each in cells}
    cases = dict.fromkeys(case for case, _ in shown)
    rows = [[case, *(shown.get((case, metric), "") for metric in metrics)] for case in cases]
    return Grid([short(title), *(TITLES[metric] for metric in metrics)], rows)
