"""What a hunt finds, as it is stored."""

import re
from dataclasses import dataclass
from typing import Any, Literal

Oracle = Literal["batch", "reuse", "speculative", "uncached"]

INTERRUPTED = "the hunt was interrupted"

# The functions of trials.py, in the order in which they run.
ORACLE_OF: dict[str, Oracle] = {
    "cached": "uncached",
    "churn": "batch",
    "checkpoint": "batch",
    "turns": "batch",
    "trim": "reuse",
    "save": "reuse",
    "fetch": "reuse",
    "speculation": "speculative",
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


@dataclass(frozen=True)
class Finding:
    id: str
    arch: str
    oracle: Oracle
    case: Case
    detail: str
    caches: tuple[str, ...]  # The classes of the model's prompt cache.
    known: str | None = None  # The scenario that covers it.
    confirmed: bool = False  # Whether its standalone script shows it in another process.
    mended: bool = False  # Whether that script runs clean after `mlx_stopgap.apply()`.


@dataclass(frozen=True)
class Skip:
    arch: str
    why: str


@dataclass(frozen=True)
class Refusal:
    """A trial of which mlx-lm refused some cases or all."""

    arch: str
    oracle: Oracle
    trial: str
    why: str


@dataclass(frozen=True)
class Origin:
    """What a finding's files say of the target."""

    description: str
    release: str | None


@dataclass(frozen=True)
class Hunt:
    target: str
    origin: Origin
    seed: int
    examples: int
    oracles: tuple[Oracle, ...]
    model: str | None  # The real model whose configuration was shrunk.
    patched: bool
    seconds: float
    cases: int
    worker_peak_mb: int
    findings: tuple[Finding, ...]
    checked: tuple[str, ...]
    skipped: tuple[Skip, ...]
    refused: tuple[Refusal, ...]
    # Whether it was cut short, checked nothing, or skipped an architecture that was named.
    incomplete: bool = False

    @property
    def new(self) -> list[Finding]:
        return [finding for finding in self.findings if not finding.known]

    @property
    def was_interrupted(self) -> bool:
        return any(skip.why == INTERRUPTED for skip in self.skipped)
