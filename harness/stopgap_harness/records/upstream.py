"""What upstream did to the code that a project's patch replaces."""

from dataclasses import dataclass, field
from typing import Literal

UpstreamState = Literal["unchanged", "changed", "gone", "absent", "shipped"]


@dataclass(frozen=True)
class UpstreamChange:
    state: UpstreamState
    since: str  # The run's oldest target.
    names: tuple[str, ...]  # Those of the replaced names that are in this state.
    diff: str = ""
    hidden_by: str | None = None  # The `file:line` of the project's copy of the earlier code.
    # By name, the parameters that upstream has added and the project's replacement does not take.
    lacked: dict[str, list[str]] = field(default_factory=dict, hash=False)
