"""How far a fault has come on its way from unfixed to released."""

from dataclasses import dataclass
from typing import Any, Literal

Stage = Literal["unknown", "unfixed", "proposed", "on_main", "released"]


@dataclass(frozen=True)
class Candidate:
    """A pull request that may fix the fault."""

    pr: int
    fixes: bool | None  # None if it was not run.
    head: str
    found_by: tuple[Literal["link", "diff"], ...]
    why: str | None = None
    input: dict[str, Any] | None = None  # The smallest generated one that is still wrong.


@dataclass(frozen=True)
class Milestone:
    stage: Stage
    since: str  # The day of the first run that found it there.


@dataclass(frozen=True)
class Track:
    id: str  # Of a patch, or of a scenario that no patch covers.
    stage: Stage
    fixed_in: str | None = None
    candidates: tuple[Candidate, ...] = ()
    why: str = ""
    drop_when: str | None = None
    advice: str = ""
    is_patch: bool = True
    repository: str = ""
    caveats: tuple[str, ...] = ()  # What could not be brought up to date.
    way: tuple[Milestone, ...] = ()  # Over the stored runs, with this one last.
    changed: str | None = None  # Since the last of them.
