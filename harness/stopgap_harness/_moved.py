"""Keeps the import paths of earlier releases working. Nothing of ours uses them."""

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# Each module that is gone, and the modules that now hold its names.
MOVED = {
    "audit.files": "system.python_files",
    "bench.figures": "bench.summary records.benchmarks",
    "bench.ratios": "records.intervals",
    "bench.settings": "wire.settings",
    "cache": "running.cache",
    "catalog": "project.catalog",
    "credentials": "system.credentials",
    "devices": "system.machine wire.devices",
    "findings": "judging.assessment",
    "history": "judging.history",
    "hunt.outcomes": "kit.trial_outcomes",
    "hunt.results": "records.hunts wire.cases",
    "hunt.search": "worker.hunt_search",
    "hunt.strategies": "kit.trial_inputs",
    "hunt.trials": "kit.trials",
    "journal": "running.journal",
    "model_folder": "running.weights",
    "notes": "judging.notes",
    "processes": "system.processes",
    "progress": "system.progress",
    "reports.text": "system.text",
    "results": "records.runs",
    "server_settings": "wire.settings",
    "verdicts": "judging.verdicts",
    "weights": "wire.settings",
    "worker.forked": "wire.forking",
    "worker.protocol": "wire.jobs wire.events",
    "workspace": "running.workspace",
}
_RENAMED = {"Findings": "Assessment"}
_PREFIX = "stopgap_harness."


class _OldPaths:
    """An import hook, since a file for each would bury the modules that are real."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        is_moved = name.startswith(_PREFIX) and name.removeprefix(_PREFIX) in MOVED
        return ModuleSpec(name, self) if is_moved else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        names: dict[str, Any] = {}
        for home in MOVED[module.__name__.removeprefix(_PREFIX)].split():
            names |= vars(importlib.import_module(_PREFIX + home))
        names |= {old: names[new] for old, new in _RENAMED.items() if new in names}
        vars(module).update({name: each for name, each in names.items() if name[0] != "_"})


def keep_old_paths() -> None:
    sys.meta_path.append(_OldPaths())
