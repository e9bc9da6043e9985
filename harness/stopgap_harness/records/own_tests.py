"""How a project's own tests end, with one of its patches off and on."""

from dataclasses import dataclass, field
from typing import Literal

# "error" is no fault of the test's: a time-out, or a patch that could not be kept off.
Ending = Literal["passed", "failed", "skipped", "not_collected", "error"]
Showing = Literal["fault", "no_fault", "harm", "installation", "nothing"]

_SHOWINGS: dict[tuple[Ending, Ending], Showing] = {
    ("failed", "passed"): "fault",
    ("passed", "passed"): "no_fault",
    ("passed", "failed"): "harm",
}


@dataclass(frozen=True)
class Attempt:
    outcome: Ending
    detail: str = ""
    # Whether what stands under the patched names ran: upstream's own code off, and the patch's on.
    # With the patch off, it also counts that upstream lacks what the patch adds.
    ran_the_code: bool = field(default=True, compare=False)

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
        showing = _SHOWINGS.get((self.off.outcome, self.on.outcome), "nothing")
        if showing == "fault" and not self.off.ran_the_code:
            return "nothing" if self.on.ran_the_code else "installation"
        return showing
