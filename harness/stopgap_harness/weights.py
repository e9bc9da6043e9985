"""The real weights chosen with --model, as the host hands them to a worker."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass

VARIABLE = "STOPGAP_WEIGHTS"
DEFAULT_BUDGET = 8


@dataclass(frozen=True)
class Weights:
    name: str
    folder: str
    budget: int = DEFAULT_BUDGET
    think_start: str | None = None
    think_end: str | None = None

    def to_environment(self) -> dict[str, str]:
        return {VARIABLE: json.dumps(asdict(self))}

    @classmethod
    def from_environment(cls, environment: Mapping[str, str]) -> "Weights | None":
        return cls(**json.loads(environment[VARIABLE])) if VARIABLE in environment else None
