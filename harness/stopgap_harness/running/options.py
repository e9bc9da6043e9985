"""The options that say what to run and how. A command parses them once, and hands them down."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Options:
    """Each is named as on the command line. One that a command lacks keeps its default."""

    scenarios: Sequence[str] = ()
    patches: Sequence[str] = ()
    config: Path | None = None
    repo: str | None = None
    requirements: Sequence[str] = ()  # Of --with.
    device: str = "auto"
    model: str | None = None
    trust_remote_code: bool = False
    budget: int | None = None
    think_start: str | None = None
    think_end: str | None = None
    served_model: str | None = None
    may_crash: bool = False
    timeout: int | None = None
    jobs: int | None = None
    resume: bool = False
    isolate: bool = False
    compare: bool = False
