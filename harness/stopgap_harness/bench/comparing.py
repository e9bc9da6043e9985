"""A benchmark run: a stock and a patched side for each target, taking turns."""

from collections.abc import Sequence
from dataclasses import replace

from stopgap_harness.bench.summary import Samples, summarise
from stopgap_harness.bench.timing import time_sides
from stopgap_harness.errors import OutsideTrouble
from stopgap_harness.records import benchmarks
from stopgap_harness.records.catalog import GATED
from stopgap_harness.records.runs import Run
from stopgap_harness.records.targets import Target
from stopgap_harness.running.pool import Pool
from stopgap_harness.running.sides import Side
from stopgap_harness.targets.environments import Testable
from stopgap_harness.targets.interpreters import Interpreter
from stopgap_harness.targets.trees import Tree
from stopgap_harness.wire.settings import BenchSettings


async def benchmark(
    pool: Pool, targets: Sequence[Testable], settings: BenchSettings
) -> tuple[Run, dict[str, bytes]]:
    """Also returns pytest-benchmark's own JSON, by side and process."""
    described = _numbered([*map(pool.describe, targets)])
    contenders: dict[benchmarks.Side, Side] = {}
    for target, testable in zip(described, _on_common_packages(pool, targets), strict=True):
        sides = (benchmarks.Side(target.id, arm) for arm in ("stock", "patched"))
        contenders |= dict(zip(sides, _off_and_on(pool, target, testable), strict=True))

    def on_case(process: int, variant: str, batch: int) -> None:
        activity = f"timing {variant} at batch {batch}"
        pool.progress.bar(process, settings.processes, activity)
        if (variant, batch) == settings.cases[0]:
            pool.progress.milestone(f"process {process + 1} of {settings.processes}")

    so_far = time_sides(pool, [*contenders.values()], settings, keeps_pairs=True, on_case=on_case)
    *_, timings = [each async for each in so_far]
    samples: dict[benchmarks.Side, Samples] = {}
    documents: dict[str, bytes] = {}
    for (side, contender), timing in zip(contenders.items(), timings, strict=True):
        mlx = pool.describe(contender.target).mlx
        samples[replace(side, mlx=mlx, error=timing.error)] = timing.samples
        documents |= {f"{side} {at}": each for at, each in enumerate(timing.documents, start=1)}
    run = pool.new_run(_numbered([*map(pool.describe, targets)]))
    return replace(
        run,
        bench=replace(
            summarise(settings, samples), patch=next(iter(pool.plan.options.patches), None)
        ),
    ), documents


def _off_and_on(pool: Pool, target: Target, testable: Testable) -> tuple[Side, Side]:
    if not pool.plan.options.patches:
        admitted = [each for each in pool.plan.project.catalog.patches if each.admits(target)]
        own = {patch.id: patch.install for patch in admitted if patch.install}
        return Side(testable), Side(testable, GATED, own)
    (patch,) = pool.plan.selection.patches
    return Side.of(testable, patch, is_on=False), Side.of(testable, patch, is_on=True)


def _numbered(targets: list[Target]) -> list[Target]:
    """A target may be given twice, to see what the machine's noise alone does."""
    ids = [target.id for target in targets]
    return [
        replace(target, id=f"{target.id} ({count + 1})") if count else target
        for at, target in enumerate(targets)
        for count in [ids[:at].count(target.id)]
    ]


def _on_common_packages(pool: Pool, targets: Sequence[Testable]) -> Sequence[Testable]:
    """Otherwise a change in mlx would pass for one in mlx-lm. An interpreter stays as it is."""
    movable = [each for each in targets if not isinstance(each, Interpreter)]
    choices = [targets]
    if len({each.python for each in movable}) > 1:
        common = pool.plan.names.companions_for([each.code() for each in movable])
        moved = [Tree(t.id, "folder", t.code(), common) if t in movable else t for t in targets]
        choices.insert(0, moved)
    for choice in choices:
        if not (unbuilt := pool.prepare(choice)):
            return choice
    raise OutsideTrouble("; ".join(f"{id}: {cause}" for id, cause in unbuilt.items()))
