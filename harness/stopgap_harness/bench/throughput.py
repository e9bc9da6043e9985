"""The throughput that a whole run records: every target, stock and gated, in turns."""

import time
from collections.abc import Sequence
from dataclasses import replace

from stopgap_harness.bench.summary import Rounds, ratios, run_interval
from stopgap_harness.bench.timing import Contender, Timing, Turns
from stopgap_harness.records.benchmarks import SpeedStep, Throughput, ThroughputComparison
from stopgap_harness.records.intervals import finding
from stopgap_harness.records.runs import GATED, STOCK, Run
from stopgap_harness.running.pool import Pool
from stopgap_harness.targets.environments import Testable
from stopgap_harness.targets.servers import RemoteServer
from stopgap_harness.wire.settings import BenchSettings
from stopgap_harness.wire.shortages import shortage_behind

# A round has at least 16 steps, since `recurrent-graph-growth` does its work once in so many.
ON_THE_TINY_MODEL = BenchSettings(
    ["server"], [8], rounds=12, prompt_tokens=2, tokens=32, processes=4
)
ON_REAL_WEIGHTS = BenchSettings(["server"], [1], rounds=6, prompt_tokens=2, tokens=16, processes=3)
_MARGIN = 0.05  # Wider than a benchmark's, since a run makes several comparisons of few processes.


async def with_throughput(pool: Pool, targets: Sequence[Testable], run: Run) -> Run:
    """Call once the scenarios have run on these targets, and while nothing else does."""
    # Where no scenario could run, a benchmark would only fail in the same way.
    working = {result.target for result in run.results if result.outcome != "error"}
    by_id = {each.id: each for each in targets if not isinstance(each, RemoteServer)}
    timed = [by_id[t.id] for t in run.targets_by_release() if t.id in working and t.id in by_id]
    if not timed:
        return run
    settings = ON_REAL_WEIGHTS if pool.plan.weights else ON_THE_TINY_MODEL
    (case,) = settings.cases
    contenders = []
    for target in timed:
        own = pool.describe(target).gated_installers(pool.plan.selection.patches)
        contenders += [Contender(target, STOCK, {}), Contender(target, GATED, own)]
    began = time.monotonic()
    timings = await _time(pool, contenders, settings)
    method = ThroughputComparison(
        "", case[1], settings.rounds, variant=case[0], steps=settings.tokens
    )
    seconds = round((time.monotonic() - began) / len(timed), 1)
    method = replace(method, processes=settings.processes, seconds=seconds, timed_in=run.started)

    figures: list[Throughput] = []
    comparisons: list[ThroughputComparison] = []
    earlier: tuple[str, Rounds] | None = None
    for patched, *both in zip(contenders[1::2], timings[::2], timings[1::2], strict=True):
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
            figures += [Throughput(id, arm, *run_interval(each)) for arm, each in speeds.items()]
            ratio, low, high = run_interval(ratios(speeds["gated"], speeds["stock"]))
            step = earlier and step_from(*earlier, speeds["stock"])
            entry = replace(entry, ratio=ratio, low=low, high=high, step=step)
            earlier = id, speeds["stock"]
        comparisons.append(entry)
    return replace(run, throughput=tuple(figures), throughput_comparisons=tuple(comparisons))


async def _time(
    pool: Pool, contenders: Sequence[Contender], settings: BenchSettings
) -> list[Timing]:
    share = replace(settings, rounds=settings.rounds // settings.processes, processes=1)
    turns = Turns(pool, contenders, share, keeps_pairs=True)
    pace = pool.progress.pace("timing the targets in turns")
    for done in range(1, settings.processes + 1):
        try:
            await turns.add_process()
        except (MemoryError, OSError) as error:  # The verdicts are still to be printed.
            if not (shortage := shortage_behind(error)):
                raise
            return [Timing(shortage, is_starved=True) for _ in contenders]
        pace(done, settings.processes)
    return turns.timings


def step_from(target: str, before: Rounds, after: Rounds) -> SpeedStep:
    figures = run_interval(ratios(after, before))
    return SpeedStep(target, *figures, finding(*figures, _MARGIN))
