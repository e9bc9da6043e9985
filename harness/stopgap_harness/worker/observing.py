"""A worker's part of a comparison: runs one family's inputs, after drawing them if it gets none."""

import importlib
import json
import random
import traceback
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Any

import mlx_lm

from stopgap_harness.kit.checks import NotApplicable, Violation
from stopgap_harness.kit.http.failures import NoReply, Refused, ServerDown, TimedOut
from stopgap_harness.kit.uncompiled import uncompiled_on_cpu
from stopgap_harness.wire.events import Events
from stopgap_harness.wire.observations import TIMED_OUT, Delivered, Observation


def observe_family(events: Events, family: str, inputs: list[dict[str, Any]] | None) -> None:
    module = importlib.import_module(f"stopgap_scenarios.generated.{family}")
    if inputs is None:
        inputs = json.loads(json.dumps([*module.inputs(random.Random(family))]))
    events.send(inputs=inputs)
    with nullcontext() if getattr(module, "NEEDS_COMPILING", False) else uncompiled_on_cpu():
        for each in inputs:
            events.send(observation=asdict(_observation(module.observe, each)))


def _observation(observe: Callable[..., Any], input: dict[str, Any]) -> Observation:
    try:
        if isinstance(answer := observe(**input), Delivered):
            return Observation("right", delivered=dict(answer))
        return Observation("right", answer)
    except NotApplicable:
        return Observation("not_applicable")
    except Violation as violation:
        return Observation("wrong", str(violation), str(violation))
    except Exception as error:
        name = type(error).__name__
        if isinstance(error, TimedOut):  # It could be a slow machine.
            return Observation("error", TIMED_OUT, str(error))
        if isinstance(error, NoReply | Refused | ServerDown):
            return Observation("wrong", name, str(error))
        return Observation("wrong" if _is_from_mlx_lm(error) else "error", name, f"{name}: {error}")


def _is_from_mlx_lm(error: Exception) -> bool:
    home = Path(mlx_lm.__file__).parent
    frames = traceback.extract_tb(error.__traceback__)
    return any(Path(frame.filename).is_relative_to(home) for frame in frames)
