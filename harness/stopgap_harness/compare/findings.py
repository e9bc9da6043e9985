"""What a comparison finds. These are the entries of its JSON."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Literal

from stopgap_harness.errors import Exit
from stopgap_harness.records.intervals import Difference

ReplyFinding = Literal["same", "changed", "new", "stopped_loading", "unchecked"]
Cause = Literal["mlx-lm", "mlx", "both"]


@dataclass(frozen=True)
class Replies:
    model: str
    finding: ReplyFinding
    reason: str | None = None
    differences: list[str] = field(default_factory=list)
    same_top_token: float | None = None  # A share of the positions.
    largest_gap: float | None = None  # Between log-probabilities.
    tolerance: float | None = None
    mean_kl: float | None = None
    positions: int = 0
    first_different_reply: dict[str, str] | None = None
    first_different_token: int | None = None  # Of that reply, counted from 1.
    saved_cache: bool | None = None
    saved_cache_reason: str | None = None
    changed_files: list[str] = field(default_factory=list)  # Of those that ran.
    bisect: str | None = None
    worker_peak_mb: int = 0
    outside_trouble: bool = False  # It is unchecked for the machine's lack of memory or disk.


@dataclass(frozen=True)
class Ratio:
    """Of speeds: above 1, the second target is faster."""

    finding: Difference
    ratio: float
    low: float
    high: float


@dataclass(frozen=True)
class Speed:
    model: str
    finding: Difference = "inconclusive"  # This and the next three are of decoding.
    ratio: float | None = None
    low: float | None = None
    high: float | None = None
    caused_by: Cause | None = None
    reason: str | None = None  # Why there is no ratio, or no cause.
    prefill: Ratio | None = None
    # These two have a figure under "from" and one under "to".
    decode_tokens_per_s: dict[str, float] | None = None
    peak_memory_mb: dict[str, float] | None = None
    processes: int = 0  # For each side.
    bisect: str | None = None


@dataclass
class Findings:
    replies: list[Replies] = field(default_factory=list)
    speed: list[Speed] = field(default_factory=list)
    interrupted: bool = False

    def only(self, models: Collection[str]) -> "Findings":
        replies = [each for each in self.replies if each.model in models]
        return Findings(replies, [each for each in self.speed if each.model in models])

    @property
    def exit_status(self) -> Exit:
        if self.interrupted:
            return Exit.INTERRUPTED
        found = {each.finding for each in self.replies} | {each.finding for each in self.speed}
        if found & {"changed", "stopped_loading", "slower"}:
            return Exit.ACTION_NEEDED
        if any(each.outside_trouble for each in self.replies):
            return Exit.NO_ANSWER
        is_checked = any(each.finding != "unchecked" for each in self.replies)
        is_timed = any(each.ratio for each in self.speed)
        return Exit.AS_DECLARED if is_checked or is_timed else Exit.NO_ANSWER
