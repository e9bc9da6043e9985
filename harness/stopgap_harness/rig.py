"""Runs arms on targets, as many at once as the plan allows."""

import asyncio
import socket
import subprocess
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from stopgap_harness.arms import ArmRunner, OwnCode
from stopgap_harness.catalog import Catalog
from stopgap_harness.devices import platform_name
from stopgap_harness.journal import Journal
from stopgap_harness.processes import spawn
from stopgap_harness.progress import Progress
from stopgap_harness.results import Arm, Result, ScenarioInfo
from stopgap_harness.targets.environments import Testable
from stopgap_harness.weights import Weights
from stopgap_harness.worker.forked import address_of
from stopgap_harness.workspace import Workspace, new_workspace

_FORK_SERVER = "stopgap_harness.worker.fork_server"


@dataclass(frozen=True)
class Plan:
    environments: Sequence[Testable]
    catalog: Catalog
    selection: Catalog
    device: str
    weights: Weights | None
    timeout: float
    jobs: int
    # Of the scenarios that may end a server, those to run against a URL all the same.
    may_crash: Collection[str] = ()
    resume: bool = False
    isolate: bool = False
    own_code: OwnCode = field(default_factory=OwnCode)
    measures_throughput: bool = False


@dataclass
class Rig:
    plan: Plan
    workspace: Workspace
    progress: Progress
    journal: Journal
    cleanup: ExitStack
    _fork_servers: dict[object, Path] = field(default_factory=dict)
    slots: asyncio.Semaphore = field(init=False)

    def __post_init__(self) -> None:
        self.slots = asyncio.Semaphore(self.plan.jobs)

    def runner(self, target: Testable) -> ArmRunner:
        weights = self.plan.weights.to_environment() if self.plan.weights else {}
        return ArmRunner(
            target=target.id,
            python=target.python,
            workspace=self.workspace,
            device=self.plan.device,
            timeout=self.plan.timeout,
            variables=weights | target.variables(),
            packages=self.plan.catalog.gated_packages(),
            setup=target.setup(),
            fork_server=self._fork_server(target),
            isolate=self.plan.isolate,
            own_code=self.plan.own_code,
            on_one_core=not self.plan.weights,  # Real weights may use several.
        )

    def _fork_server(self, target: Testable) -> Path | None:
        """One serves all our environments that differ only in mlx and mlx-lm.

        On macOS there is none, as its system libraries do not survive a fork.
        """
        setup, can_fork = target.setup(), platform_name().startswith("linux")
        if self.plan.isolate or not can_fork or not setup.has_our_mlx:
            return None
        lock = (target.python.parents[1] / "requirements.txt").read_text().splitlines()
        kind = target.python.resolve(), *(line for line in lock if not line.startswith("mlx"))
        if kind not in self._fork_servers:
            folder = self.workspace.new_worker_folder()
            with (
                socket.socket(socket.AF_UNIX) as listener,
                address_of(folder / "socket") as address,
            ):
                listener.bind(address)
                listener.listen()
                descriptor = listener.fileno()
                command = [str(target.python), "-m", _FORK_SERVER, str(descriptor)]
                self.cleanup.enter_context(
                    spawn(
                        command,
                        cwd=folder,
                        env=self.workspace.variables(folder),
                        stdout=subprocess.DEVNULL,
                        pass_fds=[descriptor],
                    )
                )
            self._fork_servers[kind] = folder / "socket"
        return self._fork_servers[kind]

    async def run(
        self, runner: ArmRunner, arm: Arm, scenarios: Sequence[ScenarioInfo]
    ) -> list[Result]:
        # A server, an interpreter or a project's code could have changed without our knowing.
        has_own_code = runner.own_code.installers or any(each.own for each in scenarios)
        is_repeatable = runner.setup.has_our_mlx and not has_own_code
        subject = [runner.target, runner.python, runner.setup, runner.device, runner.variables]
        entry = self.journal.entry_for([self.workspace.digest, *subject, arm, scenarios])
        if is_repeatable and (finished := self.journal.recall(entry)):
            runner.learn(finished[1])
            return finished[0]
        async with self.slots:
            results = await runner.run(arm, scenarios)
        if is_repeatable:
            self.journal.note(entry, (results, runner.facts))
        return results


@contextmanager
def open_rig(plan: Plan, progress: Progress) -> Iterator[Rig]:
    journal = Journal(plan.resume)
    with new_workspace() as workspace, ExitStack() as cleanup:
        try:
            yield Rig(plan, workspace, progress, journal, cleanup)
        except KeyboardInterrupt:
            if journal.entries:
                progress.note("To keep what has finished, run the same command with --resume.")
            raise
    journal.close()
