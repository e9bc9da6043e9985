"""A worker's part in comparing one model's replies. The old target records, and the new checks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Errand:
    folder: str  # Both targets get the same one. It holds the record, and a tiny model's files.
    is_check: bool
    arch: str | None = None  # None stands for the real weights of the worker's environment.
    real: dict[str, Any] | None = None  # A configuration whose switches the tiny model takes.
    prompts: Sequence[str] = ()
