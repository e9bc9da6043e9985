"""From the options of `stopgap hunt` to its report."""

from argparse import Namespace
from typing import get_args

from stopgap_harness import cache
from stopgap_harness.errors import NoAnswer, UsageError
from stopgap_harness.hunt import architectures, running
from stopgap_harness.hunt.real_configs import real_config
from stopgap_harness.hunt.results import Oracle
from stopgap_harness.planning import plan_for
from stopgap_harness.progress import show_progress
from stopgap_harness.project.config import load_project
from stopgap_harness.reports import store
from stopgap_harness.results import Run
from stopgap_harness.rig import open_rig
from stopgap_harness.runner import build_environments
from stopgap_harness.targets.servers import is_url


def run_hunt(arguments: Namespace) -> Run:
    if len(set(arguments.targets)) > 1:
        raise UsageError("a hunt takes one target: run one for each")
    if is_url(arguments.targets[0]):
        raise UsageError("a server at a URL cannot be hunted: the hunt builds models of its own")
    if arguments.archs and arguments.real_model:
        raise UsageError("--model names its architecture itself: leave out --arch")
    with cache.in_use(), show_progress() as progress:
        plan = plan_for(arguments, load_project(arguments.config), arguments.targets)
        (target,) = plan.environments
        archs = architectures.chosen(target.code(), arguments.archs)
        store.check_writable(arguments.out)
        if unbuilt := build_environments([target], progress):
            raise NoAnswer(f"{target.id}: {unbuilt[target.id]}")
        with open_rig(plan, progress) as rig:
            config = None
            if arguments.real_model:
                config = real_config(arguments.real_model, target.python, rig.workspace)
                archs = [architectures.architecture_for(target.code(), config)]
            if not archs:
                raise NoAnswer(f"{target.id} has no architecture in mlx_lm/models")
            settings = running.Settings(
                archs=archs,
                is_named=bool(arguments.archs or config),
                oracles=list(dict.fromkeys(arguments.oracles or get_args(Oracle))),
                seed=arguments.seed,
                examples=arguments.examples,
                seconds=arguments.time_budget,
                patched=arguments.patched,
                model=arguments.real_model,
                real_config=config,
            )
            return running.hunt(rig, target, settings)
