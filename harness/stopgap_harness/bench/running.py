"""A benchmark run: a stock and a patched worker for each target, taking turns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

from stopgap_harness.bench.figures import Samples, Side, summarise
from stopgap_harness.bench.settings import BenchSettings
from stopgap_harness.bench.timing import Contender, time_in_turns
from stopgap_harness.bench.turns import Turn
from stopgap_harness.devices import describe_host
from stopgap_harness.errors import NoAnswer
from stopgap_harness.progress import Progress
from stopgap_harness.results import Run, Target
from stopgap_harness.rig import Rig
from stopgap_harness.runner import build_environments, with_weights
from stopgap_harness.targets import declared
from stopgap_harness.targets.companions import companions_for
from stopgap_harness.targets.environments import Testable
from stopgap_harness.targets.interpreters import Interpreter
from stopgap_harness.targets.trees import Tree


@dataclass(frozen=True)
class Benched:
    run: Run
    documents: dict[str, bytes]  # pytest-benchmark's own JSON, by side.


def benchmark(
    rig: Rig, targets: Sequence[Testable], extra: Sequence[str], settings: BenchSettings
) -> Benched:
    started = datetime.now(UTC).isoformat(timespec="milliseconds")
    described = _numbered([each.describe(rig.plan.device) for each in targets])
    testables = _on_common_packages(targets, extra, rig.progress)
    with_weights(rig, testables)
    contenders = {
        Side(target.id, arm): _contender(rig, testable, target, arm)
        for target, testable in zip(described, testables, strict=True)
        for arm in ("stock", "patched")
    }

    def on_turn(turn: Turn) -> None:
        variant, batch = settings.cases[turn[0]]
        if turn[1] < 0:
            rig.progress.note(f"timing {variant} at batch {batch}")

    samples: dict[Side, Samples] = {}
    documents: dict[str, bytes] = {}
    facts: dict[str, dict[str, Any]] = {target.id: {} for target in described}
    timings = time_in_turns(list(contenders.values()), settings, on_turn)
    for side, timing in zip(contenders, timings, strict=True):
        facts[side.target] |= timing.facts
        samples[replace(side, mlx=timing.facts.get("mlx"), error=timing.error)] = timing.samples
        documents |= {str(side): timing.document} if timing.document else {}
    run = Run(
        started=started,
        model=rig.plan.weights.name if rig.plan.weights else None,
        targets=tuple(replace(target, **facts[target.id]) for target in described),
        patches=(),
        scenarios=(),
        results=(),
        bench=summarise(settings, samples),
        host=describe_host(),
    )
    return Benched(run, documents)


def _numbered(targets: list[Target]) -> list[Target]:
    """A target may be given twice, to see what the machine's noise alone does."""
    ids = [target.id for target in targets]
    return [
        replace(target, id=f"{target.id} ({count + 1})") if count else target
        for at, target in enumerate(targets)
        for count in [ids[:at].count(target.id)]
    ]


def _on_common_packages(
    targets: Sequence[Testable], extra: Sequence[str], progress: Progress
) -> Sequence[Testable]:
    """Otherwise a change in mlx would pass for one in mlx-lm. An interpreter stays as it is."""
    movable = [each for each in targets if not isinstance(each, Interpreter)]
    choices = [targets]
    if len({each.python for each in movable}) > 1:
        wanted = [line for each in movable for line in declared.requirements(each.code())]
        common = companions_for(wanted, extra)
        moved = [Tree(t.id, "folder", t.code(), common) if t in movable else t for t in targets]
        choices.insert(0, moved)
    for choice in choices:
        if not (unbuilt := build_environments(choice, progress)):
            return choice
    raise NoAnswer("; ".join(f"{id}: {cause}" for id, cause in unbuilt.items()))


def _contender(rig: Rig, testable: Testable, target: Target, arm: str) -> Contender:
    own = [each for each in rig.plan.catalog.patches if arm == "patched" and each.admits(target)]
    installers = {patch.id: patch.install for patch in own if patch.install}
    return Contender(rig.runner(testable), "gated" if arm == "patched" else "stock", installers)
