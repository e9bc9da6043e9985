"""One record for all that a scenario, a test or a generated input can show of a patch."""

from dataclasses import dataclass
from typing import Any, Literal

from stopgap_harness.judging.rules import Shows

Source = Literal["machine", "setup", "test", "scenario", "input", "step"]


@dataclass(frozen=True)
class Fault:
    """What went wrong without the patch."""

    case: str  # A scenario, a test or a workload.
    detail: str
    input: dict[str, Any] | None = None  # The smallest generated one.


@dataclass(frozen=True)
class Evidence:
    source: Source
    shows: Shows
    reason: str
    fault: Fault | None = None
