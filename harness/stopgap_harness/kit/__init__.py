"""What scenarios are written with. It runs inside a target, next to the real mlx-lm."""

from stopgap_harness.kit.checks import Record, control, expect, require, scenario, violation
from stopgap_harness.kit.counter import Counter
from stopgap_harness.kit.engine import Engine, EngineFactory
from stopgap_harness.kit.models import Model, scripted_model
from stopgap_harness.kit.requests import Reply, Request
from stopgap_harness.kit.thinker import Thinker

__all__ = [
    "Counter",
    "Engine",
    "EngineFactory",
    "Model",
    "Record",
    "Reply",
    "Request",
    "Thinker",
    "control",
    "expect",
    "require",
    "scenario",
    "scripted_model",
    "violation",
]
