"""A row for each target: its mlx, its reasoning tokens and its throughput."""

from stopgap_harness.records.benchmarks import SpeedStep
from stopgap_harness.records.intervals import RUN_CONFIDENCE
from stopgap_harness.records.runs import Run
from stopgap_harness.records.targets import Target
from stopgap_harness.reports import grids, speeds
from stopgap_harness.reports.grids import HEADLINE, Grid
from stopgap_harness.system.text import short

_SLOWER = " ↓"


def table(run: Run) -> Grid:
    targets = run.targets_by_release() if run.has_verdicts else []
    columns = {
        "mlx-lm": [short(t.id) + _SLOWER * (t.id in slower_steps(run)) for t in targets],
        "mlx": [target.mlx or "unknown" for target in targets],
    }
    for arm in grids.patched_arms(run, HEADLINE) if _budget(run) else ():
        title = f"reasoning, with {arm.patch}" if arm.patch else "reasoning"
        columns[title] = grids.changes(run, HEADLINE, arm, grids.metric("reasoning_tokens"))
    if run.throughput:
        columns["stock tokens/s"] = [speed(run, target, "stock") for target in targets]
        columns["patched tokens/s"] = [speed(run, target, "gated") for target in targets]
        columns["patched/stock"] = [ratio(run, target) for target in targets]
    return Grid(list(columns), [list(row) for row in zip(*columns.values(), strict=True)])


def legend(run: Run) -> list[str]:
    lines = []
    if budget := _budget(run):
        lines.append(f"Reasoning: tokens under a thinking budget of {budget}, stock → patched.")
    if timed := [each for each in run.throughput_comparisons if each.ratio]:
        own = sorted({patch for each in timed for patch in each.own_patches})
        work = "sampling" if timed[0].variant == "server" else "decoding"
        is_one_run = timed[0].timed_in and len({each.timed_in for each in timed}) == 1
        sides = "all targets" if is_one_run else "stock and patched"
        lines.append(
            f"Tokens/s: {work} a batch of {timed[0].batch}, from {timed[0].rounds} "
            f"rounds in which {sides} take turns{speeds.shared_by(timed[0].processes)} "
            f"({RUN_CONFIDENCE:.0%} interval)."
            + ("" if is_one_run else " Compare within a row only.")
        )
        if slower_steps(run):
            lines.append(f"{_SLOWER.strip()}: slower than the one above.")
        if own:
            lines.append(f"Patched is with our patches and your {', '.join(own)}.")
    skipped = {each.skipped for each in run.throughput_comparisons if each.skipped}
    return lines + [f"Throughput was not measured: {why}." for why in sorted(skipped)]


def steps(run: Run) -> dict[str, SpeedStep]:
    return {each.target: each.step for each in run.throughput_comparisons if each.step}


def slower_steps(run: Run) -> dict[str, SpeedStep]:
    return {id: step for id, step in steps(run).items() if step.finding == "slower"}


def step_ratio(step: SpeedStep) -> str:
    return f"{step.ratio:.2f} ({step.low:.2f}-{step.high:.2f})"


def speed(run: Run, target: Target, arm: str) -> str:
    for each in run.throughput:
        if (each.target, each.arm) == (target.id, arm):
            return speeds.with_interval(each.tokens_per_s, each.low, each.high)
    return ""


def ratio(run: Run, target: Target) -> str:
    for each in run.throughput_comparisons:
        if each.target == target.id and each.ratio:
            return f"{each.ratio:.2f} ({each.low:.2f}-{each.high:.2f})"
    return ""


def _budget(run: Run) -> int | None:
    budgets = [r.metrics.get("budget") for r in run.all_results if r.scenario == HEADLINE]
    return next(filter(None, budgets), None)
