"""One input to one of the hunt's trials."""

import re
from dataclasses import dataclass
from typing import Any, Literal

Oracle = Literal["batch", "reuse", "speculative", "uncached", "quantized", "config"]

# The functions of kit/trials/oracles.py, in the order in which they run.
ORACLE_OF: dict[str, Oracle] = {
    "cached": "uncached",
    "churn": "batch",
    "checkpoint": "batch",
    "turns": "batch",
    "trim": "reuse",
    "save": "reuse",
    "fetch": "reuse",
    "speculation": "speculative",
    "quantized": "quantized",
    "respelled": "config",
}


@dataclass(frozen=True)
class Case:
    """All that it takes to see a fault again."""

    arch: str
    config: dict[str, Any]
    seed: int  # Of the weights.
    trial: str
    arguments: dict[str, Any]  # A `draft` says how far the draft's weights are from the model's.
    differs: str | None = None  # Which of the trial's comparisons fails.
    raises: str | None = None  # Or the exception that mlx-lm ends in.

    def __post_init__(self) -> None:
        # These become file names and code, also when read from a stored report.
        if self.trial not in ORACLE_OF:
            raise ValueError(f"there is no trial {self.trial!r}")
        if not re.fullmatch(r"\w[\w-]*", self.arch, re.ASCII):
            raise ValueError(f"{self.arch!r} is not the name of an architecture")
        for name in (*self.arguments, self.differs or self.raises or ""):
            if not name.isidentifier():
                raise ValueError(f"{name!r} is not a name")

    @property
    def id(self) -> str:
        return f"hunt-{self.arch}-{self.trial}-{self.differs or self.raises}"
