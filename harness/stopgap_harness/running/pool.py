"""The workers of one command, and what they share."""

import asyncio
import copy
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from stopgap_harness.errors import NoAnswer, OutsideTrouble
from stopgap_harness.project.catalog import Catalog
from stopgap_harness.records.catalog import ScenarioInfo
from stopgap_harness.records.runs import Run
from stopgap_harness.records.targets import Target
from stopgap_harness.running.plan import Plan
from stopgap_harness.running.remembered import Store
from stopgap_harness.running.sides import Side
from stopgap_harness.running.slots import Slots
from stopgap_harness.running.spawning import Spawner
from stopgap_harness.running.supervisor import Worker, open_pipes
from stopgap_harness.running.warden import looking_after
from stopgap_harness.running.weights import locate_weights
from stopgap_harness.running.workspace import Workspace, keep_kernels, lend_kernels, new_workspace
from stopgap_harness.system.machine import check_mlx_runs_on, describe_host, platform_name
from stopgap_harness.system.progress import Progress
from stopgap_harness.targets.environments import Testable, write_record
from stopgap_harness.targets.releases import PINNED
from stopgap_harness.targets.servers import RemoteServer
from stopgap_harness.wire.jobs import Job, Work
from stopgap_harness.wire.settings import Weights


class Pool:
    def __init__(self, plan: Plan, progress: Progress, workspace: Workspace, cleanup: ExitStack):
        self.plan, self.progress, self.workspace = plan, progress, workspace
        self.store = Store(workspace)
        self.slots = Slots(plan.jobs)
        # By target, what only its workers can find out: fields of a `Target`.
        self.facts: defaultdict[str, dict[str, Any]] = defaultdict(dict)
        self.begun: dict[str, asyncio.Task[Any]] = {}  # See `run_cases_once`.
        self._kept_from_editing: set[str] = set()
        has_http = any(scenario.http for scenario in plan.selection.scenarios)
        self._spawner = Spawner(workspace, cleanup, not plan.options.isolate, has_http)
        self._started = datetime.now(UTC).isoformat(timespec="milliseconds")
        self._said: set[str] = set()
        for package in plan.project.stated.own.values() if plan.project.stated else ():
            write_record(workspace.library, package.name, package.version)

    def prepare(self, targets: Sequence[Testable]) -> dict[str, str]:
        """Download what the targets need. Returns the cause for each that would not build."""
        causes = {}
        # Unpinned ones first: a mistyped release should be refused before any long wait.
        for target in sorted(targets, key=lambda each: each.id in PINNED):
            if not target.is_ready:
                if target.setup().has_our_mlx:
                    check_mlx_runs_on(platform_name())
                try:
                    self.progress.note(f"Downloading {target.downloads} (first use only)")
                    target.ensure()
                except NoAnswer as error:
                    causes[target.id] = f"the environment would not build: {error}"
                    continue
            self.remark(target.remarks())
        ready = [t for t in targets if t.id not in causes and not isinstance(t, RemoteServer)]
        if ready and (weights := self.plan.weights) and not weights.folder:
            self.progress.note(f"Downloading {weights.name} from Hugging Face, unless cached")
            weights = locate_weights(weights, self.workspace)
            self.plan = replace(self.plan, weights=weights)
        return causes

    def remark(self, lines: Iterable[str]) -> None:
        """Each is said once."""
        for line in (each for each in lines if each not in self._said):
            self._said.add(line)
            self.progress.note(f"{line}.")

    def refused_edits(self) -> list[str]:
        refused = "your code would edit it on disk, and was kept from that"
        return [f"{file}: {refused}" for file in sorted(self._kept_from_editing)]

    def require(self, targets: Sequence[Testable]) -> None:
        """As `prepare`, for a caller that needs them all."""
        if causes := self.prepare(targets):
            raise OutsideTrouble("; ".join(f"{id}: {cause}" for id, cause in causes.items()))

    def only(self, selection: Catalog, compare: bool = False) -> "Pool":
        """The same workers for a part of the selection, as if `-s` had named it."""
        ids = [each.id for each in selection.patches] + [each.id for each in selection.scenarios]
        options = replace(self.plan.options, scenarios=ids, compare=compare)
        return self.under(replace(self.plan, options=options, selection=selection))

    def under(self, plan: Plan) -> "Pool":
        changed = copy.copy(self)
        changed.plan = plan
        return changed

    def one_at_a_time(self) -> "Pool":
        changed = copy.copy(self)
        changed.slots = Slots(1)
        return changed

    def on(self, weights: Weights | None) -> "Pool":
        """The same workers, as if --model had named these weights."""
        is_trusted = bool(weights and weights.trust_remote_code)
        options = replace(self.plan.options, trust_remote_code=is_trusted)
        return self.under(replace(self.plan, options=options, weights=weights))

    def file_of(self, scenario: ScenarioInfo) -> str:
        """As a worker finds it."""
        own = self.plan.project.root / scenario.file
        return os.path.normpath(
            own if scenario.own else self.workspace.scenario_file(scenario.file)
        )

    def variables(self, target: Testable) -> dict[str, str]:
        weights = self.plan.weights
        return (weights.to_environment() if weights else {}) | target.variables()

    @contextmanager
    def worker(
        self,
        side: Side,
        work: Work,
        cases: Sequence[str] | None = None,
        variables: Mapping[str, str] | None = None,
    ) -> Iterator[Worker]:
        """Start a worker, and end it on the way out."""
        folder, target = self.workspace.new_worker_folder(), side.target
        (job := self._job(side, work, cases)).write(folder)
        watched = target.environment if job.sees_the_project else None
        is_published = target.is_published and not self.plan.options.trust_remote_code
        is_published &= work.kind != "serving"  # A server is ended, perhaps as it compiles.
        apart = None if is_published else self.workspace.kernels_of(target.id)
        lend_kernels(folder, self.facts[target.id].get("mlx"), apart)
        usual = self.workspace.variables(folder, target.setup()) | self.variables(target)
        with (
            watched.unedited() if watched else nullcontext(),
            open_pipes(folder) as pipes,
            self._spawner.process(target, folder, usual | dict(variables or {})) as process,
        ):
            worker = Worker(folder, process, pipes, self.plan.timeout)
            with looking_after(worker) if work.kind == "serving" else nullcontext():
                yield worker
        for facts in worker.sent("facts"):
            self.facts[target.id] |= facts
        self._kept_from_editing.update(worker.sent("kept_from_editing"))
        self.remark(self.refused_edits())
        if worker.is_done:
            with suppress(OSError):  # They only save time, so a full disk must not cost a result.
                keep_kernels(folder, apart)

    def _job(self, side: Side, work: Work, cases: Sequence[str] | None) -> Job:
        project = self.plan.project
        calling = {
            patch.id: {
                "takes": patch.takes,
                "arguments": patch.arguments,
                "is_off": side.arm.name == "off",
                "wants": project.classes_wanted.get(patch.id),
            }
            for patch in project.catalog.patches
            if patch.id in side.installers
        }
        job = Job(
            work,
            cases,
            self.plan.device,
            side.target.setup(),
            project.catalog.gated_packages(),
            [*map(str, project.pythonpath)],
            calling,
            side.arm.name,
            side.arm.patch,
            side.installers,
            side.followed,
            side.among_ours,
        )
        # Otherwise a module of the project's could stand in for another, in a result that is kept.
        return job if job.sees_the_project else replace(job, pythonpath=[])

    def describe(self, target: Testable) -> Target:
        """With all that its workers have found out so far."""
        facts = dict(self.facts[target.id])
        if "gates_on" in facts:
            facts["gates_on"] = tuple(facts["gates_on"])
        return replace(target.describe(self.plan.device), **facts)

    def new_run(self, targets: Iterable[Target]) -> Run:
        """A record with no results yet."""
        model = self.plan.weights.name if self.plan.weights else None
        return Run(self._started, model, tuple(targets), (), (), (), host=describe_host())


@contextmanager
def open_pool(plan: Plan, progress: Progress) -> Iterator[Pool]:
    with new_workspace() as workspace, ExitStack() as cleanup:
        pool = Pool(plan, progress, workspace, cleanup)
        try:
            yield pool
        except KeyboardInterrupt:
            if any(each.exists() for each in pool.store.unfinished):
                progress.note("To keep what has finished, run the same command with --resume.")
            raise
    pool.store.close()
