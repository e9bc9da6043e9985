"""The throughput that a whole run records: every target, stock and gated, in turns."""

import time
from collections.abc import Sequence
from dataclasses import replace

from stopgap_harness.bench.summary import Rounds, ratios, run_interval
from stopgap_harness.bench.timing import Timing, time_sides
from stopgap_harness.records.benchmarks import SpeedStep, Throughput, ThroughputComparison
from stopgap_harness.records.catalog import GATED, gated_installers_on
from stopgap_harness.records.intervals import finding
from stopgap_harness.records.runs import Run
from stopgap_harness.running.pool import Pool
from stopgap_harness.running.sides import Side
from stopgap_harness.targets.environments import Testable
from stopgap_harness.targets.servers import RemoteServer
from stopgap_harness.wire.settings import BenchSettings
from stopgap_harness.wire.shortages import shortage_behind

# Of the fewest processes. A round has at least 16 steps, since `recurrent-graph-growth` does its
# work once in so many.
ON_THE_TINY_MODEL = BenchSettings(
    ["server"], [8], rounds=12, prompt_tokens=2, tokens=32, processes=4
)
ON_REAL_WEIGHTS = BenchSettings(["server"], [1], rounds=6, prompt_tokens=2, tokens=16, processes=3)
_MARGIN = 0.05  # Wider than a benchmark's, since a run makes several comparisons of few processes.
_WIDEST_SPEED = 0.08
_MOST_TIMES_AS_MANY = 5
_SECONDS_FOR_A_TARGET = 6


async def with_throughput(pool: Pool, targets: Sequence[Testable], run: Run) -> Run:
    """Call once the scenarios have run on these targets, and while nothing else does."""
    # Where no scenario could run, a benchmark would only fail in the same way.
    working = {result.target for result in run.results if result.outcome != "error"}
    by_id = {each.id: each for each in targets if not isinstance(each, RemoteServer)}
    timed = [by_id[t.id] for t in run.targets_by_release() if t.id in working and t.id in by_id]
    if not timed:
        return run
    sides = []
    for target in timed:
        own = gated_installers_on(pool.describe(target), pool.plan.selection.patches)
        sides += [Side(target), Side(target, GATED, own)]
    least = ON_REAL_WEIGHTS if pool.plan.weights else ON_THE_TINY_MODEL
    most = replace(
        least,
        rounds=least.rounds * _MOST_TIMES_AS_MANY,
        processes=least.processes * _MOST_TIMES_AS_MANY,
    )
    ((variant, batch),) = least.cases
    method = ThroughputComparison("", batch, 0, variant=variant, steps=least.tokens)
    pace, began, count = pool.progress.pace("timing the targets in turns"), time.monotonic(), 0
    try:
        async for timings in time_sides(pool, sides, most, keeps_pairs=True):
            pace(count := count + 1, max(count, least.processes))
            if count < least.processes:
                continue
            seconds = (time.monotonic() - began) / len(timed)
            method = replace(method, processes=count, rounds=most.rounds * count // most.processes)
            method = replace(method, seconds=round(seconds, 1), timed_in=run.started)
            run = _with_figures(run, method, sides, timings)
            if is_tight(run) or seconds > _SECONDS_FOR_A_TARGET:
                break
    except (MemoryError, OSError) as error:  # The verdicts are still to be printed.
        if not (shortage := shortage_behind(error)):
            raise
        return _with_figures(run, method, sides, [Timing(shortage, is_starved=True)] * len(sides))
    return run


def is_tight(run: Run) -> bool:
    relative = [*run.throughput_comparisons, *(each.step for each in run.throughput_comparisons)]
    return all(
        each.high <= each.tokens_per_s * (1 + _WIDEST_SPEED) for each in run.throughput
    ) and all(
        each.high <= each.ratio * (1 + _MARGIN)
        for each in relative
        if each and each.high and each.ratio
    )


def _with_figures(
    run: Run, method: ThroughputComparison, sides: Sequence[Side], timings: Sequence[Timing]
) -> Run:
    case = method.variant, method.batch
    figures: list[Throughput] = []
    comparisons: list[ThroughputComparison] = []
    earlier: tuple[str, Rounds] | None = None
    for patched, *both in zip(sides[1::2], timings[::2], timings[1::2], strict=True):
        id, arms = patched.target.id, dict(zip(("stock", "gated"), both, strict=True))
        entry = replace(method, target=id, own_patches=tuple(patched.installers))
        if errors := [f"{arm}: {each.error}" for arm, each in arms.items() if each.error]:
            is_starved = any(each.is_starved for each in both)
            entry = replace(entry, error=errors[0], outside_trouble=is_starved)
        elif any(case not in each.samples for each in arms.values()):
            why = f"on its mlx, {id} cannot decode off the main thread, as a server does"
            entry = replace(entry, skipped=why)
        else:
            speeds = {arm: each.samples[case]["decode_tokens_per_s"] for arm, each in arms.items()}
            figures += [Throughput(id, arm, *_undisturbed(each)) for arm, each in speeds.items()]
            ratio, low, high = run_interval(ratios(speeds["gated"], speeds["stock"]))
            step = earlier and step_from(*earlier, speeds["stock"])
            entry = replace(entry, ratio=ratio, low=low, high=high, step=step)
            earlier = id, speeds["stock"]
        comparisons.append(entry)
    return replace(run, throughput=tuple(figures), throughput_comparisons=tuple(comparisons))


def _undisturbed(speeds: Rounds) -> tuple[float, float, float]:
    """From each process's best round. Unlike a ratio, a speed feels whatever else is running."""
    return run_interval([[max(rounds)] for rounds in speeds])


def step_from(target: str, before: Rounds, after: Rounds) -> SpeedStep:
    figures = run_interval(ratios(after, before))
    return SpeedStep(target, *figures, finding(*figures, _MARGIN))
