"""A benchmark run: a stock and a patched worker for each target, taking turns."""

import json
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from stopgap_harness.arms import ArmRunner, as_fields
from stopgap_harness.bench.figures import Samples, Side, summarise
from stopgap_harness.bench.settings import RESULTS, BenchSettings
from stopgap_harness.bench.turns import Player, Turn, make_fifos, take_turns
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
from stopgap_harness.worker.protocol import Events, Job, log_file
from stopgap_harness.workspace import keep_kernels, lend_kernels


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
    with ExitStack() as stack:
        players = {
            Side(target.id, arm): _start(rig, stack, rig.runner(testable), target, arm, settings)
            for target, testable in zip(described, testables, strict=True)
            for arm in ("stock", "patched")
        }

        def on_turn(turn: Turn) -> None:
            variant, batch = settings.cases[turn[0]]
            if turn[1] < 0:
                rig.progress.note(f"timing {variant} at batch {batch}")

        take_turns(list(players.values()), on_turn)
    samples: dict[Side, Samples] = {}
    documents: dict[str, bytes] = {}
    facts: dict[str, dict[str, Any]] = {target.id: {} for target in described}
    for side, player in players.items():
        facts[side.target] |= (known := _facts(player.folder))
        error, document = _ending(player)
        samples[replace(side, mlx=known.get("mlx"), error=error)] = _samples(document, settings)
        documents |= {str(side): document} if document else {}
    run = Run(
        started=started,
        model=rig.plan.weights.name if rig.plan.weights else None,
        targets=tuple(replace(target, **facts[target.id]) for target in described),
        patches=(),
        scenarios=(),
        results=(),
        bench=summarise(settings, samples),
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


def _start(
    rig: Rig, stack: ExitStack, runner: ArmRunner, target: Target, arm: str, settings: BenchSettings
) -> Player:
    folder = rig.workspace.new_worker_folder()
    own = [each for each in rig.plan.catalog.patches if arm == "patched" and each.admits(target)]
    Job(
        target.id,
        "gated" if arm == "patched" else "stock",
        None,
        runner.device,
        {},
        setup=runner.setup,
        pythonpath=[*map(str, runner.own_code.pythonpath)],
        installers={patch.id: patch.install for patch in own if patch.install},
        is_benchmark=True,
    ).write(folder)
    make_fifos(folder)
    lend_kernels(folder)
    runner.variables |= settings.to_environment()
    log = stack.enter_context(log_file(folder).open("wb"))
    process = stack.enter_context(runner.started(folder, log))
    return stack.enter_context(Player(folder, process, runner.timeout))


def _facts(folder: Path) -> dict[str, Any]:
    events = Events(folder).receive()
    return as_fields({k: v for event in events for k, v in event.get("facts", {}).items()})


def _ending(player: Player) -> tuple[str | None, bytes]:
    """What went wrong, if anything, and pytest-benchmark's JSON."""
    file, events = player.folder / RESULTS, Events(player.folder).receive()
    if not any("done" in event for event in events):
        last_words = log_file(player.folder).read_text(errors="replace").strip().rpartition("\n")[2]
        return "it timed out" if player.timed_out else f"it ended early: {last_words}", b""
    keep_kernels(player.folder)
    failures = [event["failure"] for event in events if "failure" in event]
    return next(iter(failures), None), file.read_bytes() if file.exists() else b""


def _samples(document: bytes, settings: BenchSettings) -> Samples:
    cases = [each["extra_info"] for each in json.loads(document or "{}").get("benchmarks", ())]
    return {
        (case["variant"], case["batch"]): case["samples"]
        for case in cases
        if all(len(values) == settings.rounds for values in case["samples"].values())
    }
