"""Times several sides, each in a worker of its own, while they take turns."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from stopgap_harness.arms import ArmRunner, as_fields
from stopgap_harness.bench.figures import Samples
from stopgap_harness.bench.settings import RESULTS, BenchSettings
from stopgap_harness.bench.turns import Player, Turn, make_fifos, take_turns
from stopgap_harness.results import ArmName
from stopgap_harness.worker.protocol import Events, Job, log_file
from stopgap_harness.workspace import keep_kernels, lend_kernels


@dataclass(frozen=True)
class Contender:
    runner: ArmRunner
    arm: ArmName
    installers: Mapping[str, str]  # A project's own patches, by id.


@dataclass(frozen=True)
class Timing:
    facts: dict[str, Any]  # About the target.
    error: str | None
    samples: Samples
    document: bytes  # pytest-benchmark's own JSON.


def time_in_turns(
    contenders: Sequence[Contender],
    settings: BenchSettings,
    on_turn: Callable[[Turn], None] = lambda turn: None,
) -> list[Timing]:
    with ExitStack() as stack:
        players = [_start(stack, each, settings) for each in contenders]
        take_turns(players, on_turn)
    return [_timing(player, settings) for player in players]


def _start(stack: ExitStack, contender: Contender, settings: BenchSettings) -> Player:
    runner = contender.runner
    folder = runner.workspace.new_worker_folder()
    Job(
        runner.target,
        contender.arm,
        None,
        runner.device,
        {},
        setup=runner.setup,
        pythonpath=[*map(str, runner.own_code.pythonpath)],
        installers=contender.installers,
        is_benchmark=True,
    ).write(folder)
    make_fifos(folder)
    lend_kernels(folder)
    runner.variables |= settings.to_environment()
    log = stack.enter_context(log_file(folder).open("wb"))
    process = stack.enter_context(runner.started(folder, log))
    return stack.enter_context(Player(folder, process, runner.timeout))


def _timing(player: Player, settings: BenchSettings) -> Timing:
    file, events = player.folder / RESULTS, Events(player.folder).receive()
    facts = as_fields({k: v for event in events for k, v in event.get("facts", {}).items()})
    if not any("done" in event for event in events):
        last_words = log_file(player.folder).read_text(errors="replace").strip().rpartition("\n")[2]
        ending = "it timed out" if player.timed_out else f"it ended early: {last_words}"
        return Timing(facts, ending, {}, b"")
    keep_kernels(player.folder)
    failure = next((event["failure"] for event in events if "failure" in event), None)
    document = file.read_bytes() if file.exists() else b""
    return Timing(facts, failure, _samples(document, settings), document)


def _samples(document: bytes, settings: BenchSettings) -> Samples:
    cases = [each["extra_info"] for each in json.loads(document or "{}").get("benchmarks", ())]
    return {
        (case["variant"], case["batch"]): case["samples"]
        for case in cases
        if all(len(values) == settings.rounds for values in case["samples"].values())
    }
