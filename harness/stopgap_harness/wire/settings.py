"""Settings that reach the kit through the environment, so that they work under plain pytest too."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, ClassVar, Self

API_KEY = "STOPGAP_API_KEY"
DEFAULT_BUDGET = 8
VARIANTS = ("plain", "budget", "xtc", "stops", "server", "hybrid")
BATCHES = (1, 8, 32)


@dataclass(frozen=True)
class _Settings:
    VARIABLE: ClassVar[str]

    def to_environment(self) -> dict[str, str]:
        return {self.VARIABLE: json.dumps(asdict(self))}

    @classmethod
    def from_environment(cls, environment: Mapping[str, str]) -> Self:
        return cls(**json.loads(environment.get(cls.VARIABLE, "{}")))


@dataclass(frozen=True)
class ServerSettings(_Settings):
    """Which server the HTTP scenarios talk to. Without a URL, the kit starts the target's own."""

    VARIABLE = "STOPGAP_SERVER"

    url: str | None = None
    served_model: str | None = None
    patched: bool = False
    device: str | None = None
    # A project's own patches, and where their code is.
    installers: Sequence[str] = ()
    calling: Sequence[dict[str, Any]] = ()  # For each, its `takes` and `arguments`.
    pythonpath: Sequence[str] = ()
    kept_off: Sequence[str] = ()  # The names of mlx-lm that the one installer must leave alone.
    following: dict[str, Any] | None = None  # The fields of a `Following`.


@dataclass(frozen=True)
class Weights(_Settings):
    """The real weights chosen with --model."""

    VARIABLE = "STOPGAP_WEIGHTS"

    name: str
    folder: str
    budget: int = DEFAULT_BUDGET
    think_start: str | None = None
    think_end: str | None = None
    trust_remote_code: bool = False

    @classmethod
    def from_environment(cls, environment: Mapping[str, str]) -> Self | None:  # type: ignore[override]
        return super().from_environment(environment) if cls.VARIABLE in environment else None


@dataclass(frozen=True)
class BenchSettings(_Settings):
    """What a benchmark times."""

    VARIABLE = "STOPGAP_BENCH"

    variants: Sequence[str] = VARIANTS
    batches: Sequence[int] = BATCHES
    rounds: int = 30  # Of each case, in all of a side's processes together.
    prompt_tokens: int = 32
    tokens: int = 32
    margin: float = 0.03
    processes: int = 1  # For each side, one after the other.
    arch: str | None = None  # A tiny model of this type, in place of the built-in llama.
    config: dict[str, Any] | None = None  # Its configuration, if every side must have the same.

    @property
    def cases(self) -> list[tuple[str, int]]:
        return [(variant, batch) for variant in self.variants for batch in self.batches]
