"""The bar charts of the HTML page, as plain values."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from stopgap_harness.records.benchmarks import Bench, Measurement
from stopgap_harness.records.catalog import STOCK, Arm
from stopgap_harness.records.runs import Run
from stopgap_harness.reports import grids, releases, speeds
from stopgap_harness.system.text import short


@dataclass(frozen=True)
class Bar:
    label: str
    value: float
    text: str
    is_second: bool = False  # Hatched, so that it differs by more than colour.
    interval: tuple[float, float] | None = None


@dataclass(frozen=True)
class Chart:
    title: str
    bars: list[Bar]

    @property
    def scale(self) -> float:
        return max([bar.interval[1] if bar.interval else bar.value for bar in self.bars]) or 1


def reasoning(run: Run) -> Iterator[Chart]:
    bars, budget = [], None
    for target in run.targets_by_release():
        for arm in (STOCK, *grids.patched_arms(run, grids.HEADLINE)):
            result = run.results_of(target, arm).get(grids.HEADLINE)
            if result and isinstance(tokens := result.metrics.get("reasoning_tokens"), int):
                budget = result.metrics.get("budget")
                label = f"{short(target.id)} {_name(arm)}"
                bars.append(Bar(label, tokens, str(tokens), arm != STOCK))
    if bars:
        yield Chart(f"Reasoning tokens under a budget of {budget}, after a plain request", bars)


def decoding(run: Run) -> Iterator[Chart]:
    bars = [
        Bar(
            f"{short(each.target)} {'stock' if each.arm == 'stock' else 'patched'}",
            each.tokens_per_s,
            speeds.with_interval(each.tokens_per_s, each.low, each.high),
            each.arm != "stock",
            (each.low, each.high),
        )
        for target in run.targets_by_release()
        for each in run.throughput
        if each.target == target.id
    ]
    if bars:
        yield Chart("Decode tokens per second, with intervals", bars)
    steps = [
        Bar(
            short(f"{id} over {step.against}"),
            step.ratio,
            f"{releases.step_ratio(step)} {step.finding}",
            step.finding == "slower",
            (step.low, step.high),
        )
        for id, step in releases.steps(run).items()
    ]
    if steps:
        yield Chart("Stock decode speed over that of the release before", steps)


def _name(arm: Arm) -> str:
    return "stock" if arm == STOCK else f"with {arm.patch}" if arm.patch else "patched"


def distributions(run: Run) -> Iterator[Chart]:
    """For each scenario, stock and patched, the worst fit over all targets and positions."""
    fits: defaultdict[tuple[str, bool, str], list[tuple[str, Any]]] = defaultdict(list)
    for result in run.all_results:
        arm = Arm(result.arm, result.patch)
        if arm not in (STOCK, *grids.patched_arms(run, result.scenario)):
            continue
        samples = result.metrics.get("distributions")
        for name, sample in samples.items() if isinstance(samples, dict) else ():
            if _is_sample(sample):
                where = f"{short(result.target)}, {name}, {sample['draws']} draws"
                words = f"{result.outcome} ({where})"
                fits[result.scenario, arm != STOCK, _name(arm)].append((words, sample))
    for (scenario, _, name), found in sorted(fits.items()):
        words, worst = min(found, key=lambda each: each[1]["p_value"])
        yield Chart(f"{scenario}, {name}: {words}", [*_shares(worst)])


def _shares(sample: dict[str, Any]) -> Iterator[Bar]:
    for token, (seen, due) in enumerate(zip(sample["observed"], sample["expected"], strict=False)):
        if seen or due:
            yield Bar(f"token {token} observed", seen, f"{seen:.0%}")
            yield Bar(f"token {token} expected", due, f"{due:.0%}", is_second=True)


def _is_sample(sample: object) -> bool:
    """A project's own scenario may record anything under that name."""
    return (
        isinstance(sample, dict) and {"observed", "expected", "draws", "p_value"} <= sample.keys()
    )


def throughput(bench: Bench) -> Iterator[Chart]:
    cases: dict[str, list[Measurement]] = {}
    for each in bench.measurements:
        if each.metric == "decode_tokens_per_s":
            cases.setdefault(speeds.case_name(each), []).append(each)
    for case, figures in cases.items():
        bars = [
            Bar(
                short(m.side), m.median, speeds.show(m), m.side.endswith("patched"), (m.low, m.high)
            )
            for m in figures
        ]
        yield Chart(f"Decode tokens per second: {case}", bars)
