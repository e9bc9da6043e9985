"""What came of one generated input in one arm."""

from dataclasses import dataclass, field
from typing import Any, Literal

TIMED_OUT = "TimedOut"  # The answer of an error that may have been a hang.


class Delivered(dict[str, int]):
    """What a client got, each with the token at which it came. For an input that no rule judges:
    stock's answer is the measure, and a patch must deliver all of that, and as early.
    """


@dataclass(frozen=True)
class Observation:
    kind: Literal["right", "wrong", "not_applicable", "error"]
    answer: Any = None  # What a client relies on, so no id, time or wording of an error.
    detail: str = ""
    delivered: dict[str, int] = field(default_factory=dict)


def refusal_of(field: str) -> dict[str, str]:
    """The answer for a request that the server refuses, where that is not wrong in itself."""
    return {"refused": field}
