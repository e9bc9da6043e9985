"""What scenarios are written with. It runs inside a target, next to the real mlx-lm."""

import importlib
from typing import TYPE_CHECKING, Any

from stopgap_harness.kit.checks import Record, control, expect, require, scenario, violation
from stopgap_harness.served_model.script import Cue

if TYPE_CHECKING:
    from stopgap_harness.kit.batching.counter import Counter
    from stopgap_harness.kit.batching.engine import Engine, EngineFactory
    from stopgap_harness.kit.batching.requests import Reply, Request
    from stopgap_harness.kit.batching.thinker import Thinker
    from stopgap_harness.kit.http.server import Server
    from stopgap_harness.kit.models.random import random_model
    from stopgap_harness.kit.models.scripted import Model, scripted_model
    from stopgap_harness.kit.models.small import small_model
    from stopgap_harness.kit.trials.agreement import control_same, expect_same
    from stopgap_harness.kit.trials.replays import replay
    from stopgap_harness.kit.workloads.named import Inputs, inputs
    from stopgap_harness.kit.workloads.workload import Workload, workload

# Imported on first use: an HTTP scenario needs no MLX, and the others need no HTTP client.
_HOMES = {
    "Counter": "batching.counter",
    "Engine": "batching.engine",
    "EngineFactory": "batching.engine",
    "Inputs": "workloads.named",
    "Model": "models.scripted",
    "Reply": "batching.requests",
    "Request": "batching.requests",
    "Server": "http.server",
    "Thinker": "batching.thinker",
    "Workload": "workloads.workload",
    "control_same": "trials.agreement",
    "expect_same": "trials.agreement",
    "inputs": "workloads.named",
    "random_model": "models.random",
    "replay": "trials.replays",
    "scripted_model": "models.scripted",
    "small_model": "models.small",
    "workload": "workloads.workload",
}

__all__ = [
    "Counter",
    "Cue",
    "Engine",
    "EngineFactory",
    "Inputs",
    "Model",
    "Record",
    "Reply",
    "Request",
    "Server",
    "Thinker",
    "Workload",
    "control",
    "control_same",
    "expect",
    "expect_same",
    "inputs",
    "random_model",
    "replay",
    "require",
    "scenario",
    "scripted_model",
    "small_model",
    "violation",
    "workload",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        home = importlib.import_module(f"{__name__}.{_HOMES[name]}")
    except AttributeError as error:  # Python would take it for the lack of that name here.
        raise ImportError(f"AttributeError: {error}") from error
    return getattr(home, name)
