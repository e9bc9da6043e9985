"""How a project's own tests end, with one of its patches off and on."""

from dataclasses import dataclass
from typing import Literal

# "error" is no fault of the test's: a time-out, or a patch that could not be kept off.
Ending = Literal["passed", "failed", "skipped", "not_collected", "error"]
Showing = Literal["fault", "no_fault", "harm", "nothing"]

_SHOWINGS: dict[tuple[Ending, Ending], Showing] = {
    ("failed", "passed"): "fault",
    ("passed", "passed"): "no_fault",
    ("passed", "failed"): "harm",
}


@dataclass(frozen=True)
class Attempt:
    outcome: Ending
    detail: str = ""

    def __str__(self) -> str:
        return self.outcome.replace("_", " ") + (f" ({self.detail})" if self.detail else "")


@dataclass(frozen=True)
class OwnTest:
    target: str
    patch: str
    test: str  # pytest's node id.
    off: Attempt
    on: Attempt

    @property
    def shows(self) -> Showing:
        return _SHOWINGS.get((self.off.outcome, self.on.outcome), "nothing")
