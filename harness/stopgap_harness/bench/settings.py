"""What is timed, as the host tells a worker."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass

VARIABLE = "STOPGAP_BENCH"
VARIANTS = ("plain", "budget", "xtc", "stops")
BATCHES = (1, 8, 32)

# In a worker's folder.
ASKING, GRANTING, RESULTS = "asking.fifo", "granting.fifo", "benchmark.json"


@dataclass(frozen=True)
class BenchSettings:
    variants: Sequence[str] = VARIANTS
    batches: Sequence[int] = BATCHES
    rounds: int = 60
    prompt_tokens: int = 32
    tokens: int = 16
    margin: float = 0.03

    @property
    def cases(self) -> list[tuple[str, int]]:
        return [(variant, batch) for variant in self.variants for batch in self.batches]

    def to_environment(self) -> dict[str, str]:
        return {VARIABLE: json.dumps(asdict(self))}

    @classmethod
    def from_environment(cls, environment: Mapping[str, str]) -> "BenchSettings":
        return cls(**json.loads(environment.get(VARIABLE, "{}")))
