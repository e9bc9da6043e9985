"""What a benchmark measured, and how its sides compare."""

from dataclasses import dataclass

from stopgap_harness.records.intervals import Difference
from stopgap_harness.wire.settings import BenchSettings


@dataclass(frozen=True)
class Side:
    target: str
    arm: str  # "stock" or "patched"
    mlx: str | None = None
    error: str | None = None

    def __str__(self) -> str:
        return f"{self.target} {self.arm}"


@dataclass(frozen=True)
class Measurement:
    side: str
    variant: str
    batch: int
    metric: str
    median: float
    low: float
    high: float


@dataclass(frozen=True)
class Comparison:
    side: str
    against: str
    variant: str
    batch: int
    metric: str
    ratio: float  # Of speeds: above 1, `side` is faster.
    low: float
    high: float
    finding: Difference
    same_mlx: bool


@dataclass(frozen=True)
class Bench:
    settings: BenchSettings
    sides: tuple[Side, ...]
    measurements: tuple[Measurement, ...]
    comparisons: tuple[Comparison, ...]
    patch: str | None = None  # The one patch that was on and off.

    def slower_by_over(self, percent: float) -> list[Comparison]:
        return [
            c for c in self.comparisons if c.finding == "slower" and c.ratio < 1 - percent / 100
        ]


@dataclass(frozen=True)
class Throughput:
    """Decode speed in one arm of a whole run."""

    target: str
    arm: str  # "stock" or "gated"
    tokens_per_s: float
    low: float
    high: float


@dataclass(frozen=True)
class SpeedStep:
    """A target's stock speed over that of the target before it."""

    against: str
    ratio: float
    low: float
    high: float
    finding: Difference


@dataclass(frozen=True)
class ThroughputComparison:
    """Gated over stock on one target, and how both were timed. Or why they were not."""

    target: str
    batch: int
    rounds: int
    own_patches: tuple[str, ...] = ()  # Those of a project that the gated side had too.
    seconds: float = 0
    ratio: float | None = None
    low: float | None = None
    high: float | None = None
    error: str | None = None
    outside_trouble: bool = False  # That error is the machine's.
    skipped: str | None = None
    processes: int = 1  # For each side. They share the rounds.
    steps: int = 8  # In each round.
    variant: str = "plain"
    timed_in: str | None = None  # When its run started. The targets of one run took turns.
    step: SpeedStep | None = None
