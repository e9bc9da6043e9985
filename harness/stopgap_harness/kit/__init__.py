"""What scenarios are written with. It runs inside a target, next to the real mlx-lm."""

import importlib
from typing import TYPE_CHECKING, Any

from stopgap_harness.kit.checks import Record, control, expect, require, scenario, violation
from stopgap_harness.served_model.script import Cue

if TYPE_CHECKING:
    from stopgap_harness.kit.counter import Counter
    from stopgap_harness.kit.engine import Engine, EngineFactory
    from stopgap_harness.kit.http.server import Server
    from stopgap_harness.kit.models import Model, scripted_model
    from stopgap_harness.kit.random_models import random_model
    from stopgap_harness.kit.requests import Reply, Request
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
    "random_model": "random_models",
    "scripted_model": "models",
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
    "expect",
    "random_model",
    "require",
    "scenario",
    "scripted_model",
    "violation",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
