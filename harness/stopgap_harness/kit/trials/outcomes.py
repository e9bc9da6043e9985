"""Runs one trial on one set of arguments, and says what came of it."""

import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, NamedTuple

import mlx_lm

from stopgap_harness.kit.checks import NotApplicable, require
from stopgap_harness.kit.greedy_batches import has_checkpoints
from stopgap_harness.kit.trials import oracles
from stopgap_harness.wire.shortages import shortage_behind

# Gives the model for a blur of 0, and otherwise a draft for it.
Models = Callable[[float], Any]


class Outcome(NamedTuple):
    kind: Literal["agrees", "refused", "differs", "raises"]
    name: str = ""  # The comparison that differs, or the exception's class.
    detail: str = ""

    @property
    def fault(self) -> tuple[str, str] | None:
        return (self.kind, self.name) if self.kind in ("differs", "raises") else None


def outcome_of(trial: str, arguments: dict[str, Any], models: Models) -> Outcome:
    """An exception that never passed through mlx-lm is ours, and is not caught."""
    if "draft" in arguments:
        arguments = arguments | {"draft": models(arguments["draft"])}
    model = models(0)
    try:
        require(trial != "checkpoint" or has_checkpoints(), "checkpoints", since="0.31.0")
        for what, found, expected in getattr(oracles, trial)(model, **arguments):
            if fault := oracles.fault_in(what, found, expected):
                return Outcome("differs", what, fault)
    except NotApplicable as absence:
        return Outcome("refused", detail=str(absence))
    except Exception as error:
        # mlx-lm takes kv_bits for any model, and objects only once generation is under way.
        return _from_mlx_lm(error, may_refuse=trial != "quantized")
    return Outcome("agrees")


def _from_mlx_lm(error: Exception, may_refuse: bool) -> Outcome:
    home = Path(mlx_lm.__file__).parent
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [frame for frame in frames if Path(frame.filename).is_relative_to(home)]
    if not theirs or shortage_behind(error):
        raise error
    is_deliberate = theirs[-1] is frames[-1] and str(theirs[-1].line).startswith("raise ")
    if may_refuse and is_deliberate and isinstance(error, ValueError | NotImplementedError):
        return Outcome("refused", detail=str(error))
    name, place = type(error).__name__, Path(theirs[-1].filename).relative_to(home)
    message = str(error).partition("\n")[0]
    return Outcome("raises", name, f"{name} at {place}:{theirs[-1].lineno}: {message}")
