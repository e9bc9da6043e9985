"""What scenarios are written with. It runs inside a target, next to the real mlx-lm."""

import importlib
from typing import TYPE_CHECKING, Any

from stopgap_harness.kit.checks import Record, control, expect, require, scenario, violation
from stopgap_harness.served_model.script import Cue

if TYPE_CHECKING:
    from stopgap_harness.kit.agreement import control_same, expect_same
    from stopgap_harness.kit.counter import Counter
    from stopgap_harness.kit.engine import Engine, EngineFactory
    from stopgap_harness.kit.http.server import Server
    from stopgap_harness.kit.models import Model, scripted_model
    from stopgap_harness.kit.random_models import random_model
    from stopgap_harness.kit.replays import replay
    from stopgap_harness.kit.requests import Reply, Request
    from stopgap_harness.kit.small_models import small_model
    from stopgap_harness.kit.thinker import Thinker

# Imported on first use: an HTTP scenario needs no MLX, and the others need no HTTP client.
_HOMES = {
    "Counter": "counter",
    "Engine": "engine",
    "EngineFactory": "engine",
    "Model": "models",
    "Reply": "requests",
    "Request": "requests",
    "Server": "http.server",
    "Thinker": "thinker",
    "control_same": "agreement",
    "expect_same": "agreement",
    "random_model": "random_models",
    "replay": "replays",
    "scripted_model": "models",
    "small_model": "small_models",
}

__all__ = [
    "Counter",
    "Cue",
    "Engine",
    "EngineFactory",
    "Model",
    "Record",
    "Reply",
    "Request",
    "Server",
    "Thinker",
    "control",
    "control_same",
    "expect",
    "expect_same",
    "random_model",
    "replay",
    "require",
    "scenario",
    "scripted_model",
    "small_model",
    "violation",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
