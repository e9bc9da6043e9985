"""Runs one arm on one target, in as many workers as it takes for every scenario to get a result."""

import asyncio
import os
import signal
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from subprocess import Popen
from typing import IO, Any

from stopgap_harness.processes import spawn
from stopgap_harness.results import GATED, STOCK, Arm, Changes, Result, ScenarioInfo
from stopgap_harness.worker import forked
from stopgap_harness.worker.forked import Forked
from stopgap_harness.worker.protocol import Events, Job, Setup, log_file
from stopgap_harness.workspace import Workspace, keep_kernels, lend_kernels

_WORKER = "stopgap_harness.worker"
_POLL_SECONDS = 0.02
_LOG_LIMIT = 8000
# Starting a worker takes seconds however short a time the scenarios are given.
_LEAST_START_SECONDS = 120


@dataclass
class _Transcript:
    """What one worker has told us so far."""

    at_stake: list[str]
    log_at: int = 0
    started: bool = False
    done: bool = False
    starting: str | None = None
    installing: str | None = None
    changes: dict[str, list[str]] | None = None
    facts: dict[str, Any] = field(default_factory=dict)
    results: dict[str, dict[str, Any]] = field(default_factory=dict)

    def follow(self, event: dict[str, Any]) -> None:
        if "at_stake" in event:
            self.at_stake, self.log_at, self.started = event["at_stake"], event["log_at"], True
        elif "result" in event:
            self.results[event["result"]["scenario"]] = event["result"]
        self.facts |= event.get("facts", {})
        self.starting = event.get("starting", self.starting)
        self.installing = event.get("installing", self.installing)
        self.changes = event.get("changes", self.changes)
        self.done |= "done" in event


@dataclass(frozen=True)
class OwnCode:
    """Where a project's own scenarios and patches are."""

    root: Path = Path()
    pythonpath: Sequence[Path] = ()
    installers: Mapping[str, str] = field(default_factory=dict)


@dataclass
class ArmRunner:
    target: str
    python: Path
    workspace: Workspace
    device: str
    timeout: float
    variables: dict[str, str]
    facts: dict[str, Any] = field(default_factory=dict)
    packages: Sequence[str] = ()
    setup: Setup = field(default_factory=Setup)
    fork_server: Path | None = None
    isolate: bool = False  # A worker for each scenario.
    own_code: OwnCode = field(default_factory=OwnCode)
    changes: dict[str, Changes] = field(default_factory=dict)  # Of each patch that did install.
    own_gates_on: list[str] = field(default_factory=list)
    on_one_core: bool = False

    @property
    def gated_installers(self) -> dict[str, str]:
        """The project's patches whose gate is on. One that would not install would spoil all."""
        working = {*self.own_gates_on} & self.changes.keys()
        return {id: path for id, path in self.own_code.installers.items() if id in working}

    def learn(self, facts: dict[str, Any]) -> None:
        self.facts |= as_fields(facts)

    async def run(self, arm: Arm, scenarios: Sequence[ScenarioInfo]) -> list[Result]:
        fates: dict[str, dict[str, Any]] = {}
        while pending := [scenario for scenario in scenarios if scenario.id not in fates]:
            # A project's own files can import anything, so they never share a worker with ours.
            alike = [each for each in pending if each.own == pending[0].own]
            fates |= await self._run_worker(arm, alike[:1] if self.isolate else alike)
        return [
            Result(target=self.target, arm=arm.name, patch=arm.patch, **fates[scenario.id])
            for scenario in scenarios
        ]

    async def _run_worker(
        self, arm: Arm, scenarios: Sequence[ScenarioInfo]
    ) -> dict[str, dict[str, Any]]:
        """Return the fate of at least one of the scenarios."""
        folder = self.workspace.new_worker_folder()
        job = self._job(arm, scenarios)
        job.write(folder)
        files = job.scenario_files
        lend_kernels(folder)
        events, transcript = Events(folder), _Transcript(at_stake=list(files))
        with log_file(folder).open("wb") as log, self.started(folder, log) as worker:
            ending = await self._watch(worker, events, transcript)
        if transcript.done:
            keep_kernels(folder)
        self.learn(transcript.facts)
        if arm.patch and (changes := transcript.changes) is not None:
            self.changes[arm.patch] = Changes(tuple(changes["replaced"]), tuple(changes["added"]))
        return _fates(transcript, list(files), ending, log_file(folder))

    def _job(self, arm: Arm, scenarios: Sequence[ScenarioInfo]) -> Job:
        own = self.own_code
        paths = {
            each.id: own.root / each.file if each.own else self.workspace.scenario_file(each.file)
            for each in scenarios
        }
        wanted = self.gated_installers if arm == GATED else [arm.patch]
        return Job(
            self.target,
            arm.name,
            arm.patch,
            self.device,
            {id: os.path.normpath(path) for id, path in paths.items()},
            http_only=all(each.http and not each.own for each in scenarios),
            packages=self.packages,
            setup=self.setup,
            pythonpath=[*map(str, own.pythonpath)],
            installers={id: path for id, path in own.installers.items() if id in wanted},
            watch_changes=scenarios[0].own if arm == STOCK else bool(own.installers),
            on_one_core=self.on_one_core,
        )

    @contextmanager
    def started(self, folder: Path, log: IO[bytes]) -> Iterator[Popen[bytes] | Forked]:
        variables = self.workspace.variables(folder, self.setup) | self.variables
        if self.fork_server is None:
            with spawn(
                [self.python, "-m", _WORKER], cwd=folder, env=variables, stdout=log
            ) as worker:
                yield worker
            return
        variables[forked.VARIABLE] = str(self.fork_server)
        child = Forked(
            self.fork_server,
            str(self.python),
            [_WORKER],
            cwd=folder,
            env=variables,
            output=log.fileno(),
            whole_group=True,
        )
        try:
            yield child
        finally:
            child.kill()
            child.wait()

    async def _watch(
        self, worker: Popen[bytes] | Forked, events: Events, transcript: _Transcript
    ) -> str:
        """Follow the worker until it ends or falls silent, and say which."""
        last_heard = time.monotonic()
        while True:
            status = worker.poll()  # Before reading, so that no last event is missed.
            for event in events.receive():
                transcript.follow(event)
                last_heard = time.monotonic()
            is_timed = transcript.started or transcript.installing
            limit = self.timeout if is_timed else max(self.timeout, _LEAST_START_SECONDS)
            if transcript.done:
                return "pytest did not run it"
            if status is not None:
                return describe_exit(status)
            if time.monotonic() - last_heard > limit:
                return f"timed out after {limit:g} s"
            await asyncio.sleep(_POLL_SECONDS)


def as_fields(facts: dict[str, Any]) -> dict[str, Any]:
    """A worker's facts, in the types of a `Target`."""
    return {name: tuple(each) if isinstance(each, list) else each for name, each in facts.items()}


def _fates(
    transcript: _Transcript, asked: list[str], ending: str, log_path: Path
) -> dict[str, dict[str, Any]]:
    missing = [id for id in asked if id not in transcript.results]
    lost = [id for id in transcript.at_stake if id in missing]
    if not lost and (transcript.done or not transcript.results):
        lost = missing  # Another worker would get no further.
    log = log_path.read_bytes()[transcript.log_at :][-_LOG_LIMIT:].decode(errors="replace")
    if transcript.installing:
        last_words = [line for line in log.splitlines() if not line.startswith("[transformers]")]
        ending += f" while installing {transcript.installing}"
        ending += "".join(f": {line}" for line in last_words[-1:])
    elif not transcript.started and log.strip():
        ending += f" before any scenario: {log.strip().splitlines()[-1]}"
    if transcript.starting == "metal":
        ending += ". Metal does not answer here; --device cpu runs without it"
    failure = {"outcome": "error", "detail": ending, "log": log}
    return transcript.results | {id: {"scenario": id, **failure} for id in lost}


def describe_exit(status: int) -> str:
    if status < 0:
        return f"the worker crashed ({signal.strsignal(-status)})"
    return f"the worker exited with status {status}"
