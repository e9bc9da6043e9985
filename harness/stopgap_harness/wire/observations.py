"""What came of one generated input in one arm."""

from dataclasses import dataclass
from typing import Any, Literal

TIMED_OUT = "TimedOut"  # The answer of an error that may have been a hang.


@dataclass(frozen=True)
class Observation:
    kind: Literal["right", "wrong", "not_applicable", "error"]
    answer: Any = None  # What a client relies on, so no id, time or wording of an error.
    detail: str = ""


def refusal_of(field: str) -> dict[str, str]:
    """The answer for a request that the server refuses, where that is not wrong in itself."""
    return {"refused": field}
