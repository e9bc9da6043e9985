"""From a command's parsed options to the plan of a run."""

import os
import sys
from argparse import Namespace
from collections.abc import Sequence

from stopgap_harness.arms import OwnCode
from stopgap_harness.devices import choose_device, memory_bytes, platform_name
from stopgap_harness.errors import UsageError
from stopgap_harness.model_folder import local_folder
from stopgap_harness.project.config import Project
from stopgap_harness.rig import Plan
from stopgap_harness.targets.names import Names
from stopgap_harness.targets.servers import RemoteServer
from stopgap_harness.weights import DEFAULT_BUDGET, Weights

TIMEOUT = 120
TIMEOUT_WITH_WEIGHTS = 1800
MOST_JOBS = 4


def names_for(arguments: Namespace, project: Project) -> Names:
    return Names(
        arguments.repo, arguments.requirements, arguments.served_model, project.requirements
    )


def plan_for(arguments: Namespace, project: Project, target_names: Sequence[str]) -> Plan:
    catalog, weights = project.catalog, _weights(arguments)
    selection = catalog.select(arguments.scenarios, arguments.patches)
    device = choose_device(arguments.device, platform_name())
    targets = {each.id: each for each in map(names_for(arguments, project).target, target_names)}
    installers = {patch.id: patch.install for patch in selection.patches if patch.install}
    plan = Plan(
        environments=list(targets.values()),
        catalog=catalog,
        selection=selection,
        device=device,
        weights=weights,
        timeout=arguments.timeout or (TIMEOUT_WITH_WEIGHTS if weights else TIMEOUT),
        # Each worker holds its own copy of real weights.
        jobs=arguments.jobs or (1 if weights else _jobs_at_hand()),
        # To name a scenario in full is to ask for it. A glob is not.
        may_crash=[s.id for s in catalog.scenarios] if arguments.may_crash else arguments.scenarios,
        resume=arguments.resume,
        isolate=arguments.isolate,
        own_code=OwnCode(project.root, project.pythonpath, installers),
    )
    _check_server_options(arguments, plan)
    return plan


def _jobs_at_hand() -> int:
    """A core and a gigabyte for each."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return max(1, min(cores, memory_bytes() // 2**30, MOST_JOBS))


def _check_server_options(arguments: Namespace, plan: Plan) -> None:
    are_urls = [isinstance(target, RemoteServer) for target in plan.environments]
    if not any(are_urls):
        if arguments.served_model:
            raise UsageError("--served-model goes with a server's URL as the target")
        return
    if all(are_urls) and (arguments.model or arguments.requirements):
        raise UsageError("--model and --with do not change a server at a URL; see --served-model")
    scenarios = plan.selection.scenarios
    if not any(s.http and (not s.may_crash or s.id in plan.may_crash) for s in scenarios):
        raise UsageError(
            "none of the selected scenarios runs against a URL: only the HTTP ones do, and those "
            "that may end the server need --may-crash"
        )


def _weights(arguments: Namespace) -> Weights | None:
    if arguments.model is None:
        if arguments.budget or arguments.think_start or arguments.think_end:
            raise UsageError("--budget, --think-start and --think-end go with --model")
        return None
    return Weights(
        name=arguments.model,
        folder=local_folder(arguments.model),
        budget=arguments.budget or DEFAULT_BUDGET,
        think_start=arguments.think_start,
        think_end=arguments.think_end,
    )
