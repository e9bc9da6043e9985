"""The options, checked and resolved against the project and this machine."""

import os
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from stopgap_harness.errors import UsageError
from stopgap_harness.project.catalog import Catalog
from stopgap_harness.project.config import Project, load_project
from stopgap_harness.records.catalog import ScenarioInfo
from stopgap_harness.running.options import Options
from stopgap_harness.running.weights import local_folder
from stopgap_harness.system.machine import choose_device, free_memory_bytes, platform_name
from stopgap_harness.targets.environments import Testable
from stopgap_harness.targets.names import Names
from stopgap_harness.targets.servers import RemoteServer
from stopgap_harness.wire.settings import DEFAULT_BUDGET, Weights

TIMEOUT = 120
TIMEOUT_WITH_WEIGHTS = 1800
MOST_JOBS = 4


@dataclass(frozen=True)
class Plan:
    options: Options
    project: Project
    weights: Weights | None
    selection: Catalog  # What -s and -p leave of the project's catalog.
    device: str
    names: Names

    @classmethod
    def of(cls, options: Options, project: Project | None = None) -> "Plan":
        project = project or load_project(options.config)
        selection = project.catalog.select(options.scenarios, options.patches)
        selection = selection.own() if options.only_own else selection
        patches = tuple(replace(each, options=options.to_repeat()) for each in selection.patches)
        return cls(
            options,
            project,
            _weights(options),
            replace(selection, patches=patches),
            choose_device(options.device, platform_name()),
            project.names(options.repo, options.requirements, options.served_model),
        )

    @property
    def timeout(self) -> int:
        return self.options.timeout or (TIMEOUT_WITH_WEIGHTS if self.weights else TIMEOUT)

    @property
    def jobs(self) -> int:
        """Each worker needs a core and a gigabyte, and holds its own copy of real weights."""
        cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
        at_hand = max(1, min(cores, free_memory_bytes() // 2**30, MOST_JOBS))
        return self.options.jobs or (1 if self.weights else at_hand)

    def targets(self, names: Iterable[str]) -> list[Testable]:
        """Each once, however it was spelled. With no name, the usual ones."""
        named = [*map(self.names.target, names)] or self.names.usual()
        targets = list({each.id: each for each in named}.values())
        self._check_server_options([isinstance(each, RemoteServer) for each in targets])
        return targets

    def may_run_at_a_url(self, scenario: ScenarioInfo) -> bool:
        """One that may end the server must be asked for. To name it in full does that."""
        is_asked_for = self.options.may_crash or scenario.id in self.options.scenarios
        return scenario.http and (is_asked_for or not scenario.may_crash)

    def _check_server_options(self, are_urls: Sequence[bool]) -> None:
        if not any(are_urls):
            if self.options.served_model:
                raise UsageError("--served-model goes with a server's URL as the target")
        elif all(are_urls) and (self.options.model or self.options.requirements):
            raise UsageError(
                "--model and --with do not change a server at a URL; see --served-model"
            )
        elif not any(map(self.may_run_at_a_url, self.selection.scenarios)):
            raise UsageError(
                "none of the selected scenarios runs against a URL: only the HTTP ones do, and "
                "those that may end the server need --may-crash"
            )


def _weights(options: Options) -> Weights | None:
    if options.model is None:
        if options.budget or options.think_start or options.think_end:
            raise UsageError("--budget, --think-start and --think-end go with --model")
        if options.trust_remote_code:
            raise UsageError("--trust-remote-code goes with --model")
        return None
    return Weights(
        options.model,
        local_folder(options.model, options.trust_remote_code),
        options.budget or DEFAULT_BUDGET,
        options.think_start,
        options.think_end,
        options.trust_remote_code,
    )
