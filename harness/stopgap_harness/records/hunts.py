"""What a hunt finds, as it is stored."""

from dataclasses import dataclass

from stopgap_harness.wire.cases import Case, Oracle

INTERRUPTED = "the hunt was interrupted"


@dataclass(frozen=True)
class Finding:
    id: str
    arch: str
    oracle: Oracle
    case: Case
    detail: str
    caches: tuple[str, ...]  # The classes of the model's prompt cache.
    known: str | None = None  # The scenario that covers it.
    confirmed: bool = False  # Whether its standalone script shows it in another process.
    mended: bool = False  # Whether that script runs clean after `mlx_stopgap.apply()`.
    # Whether it then runs clean if a chunked cache keeps no spare room.
    needs_spare_room: bool = False


@dataclass(frozen=True)
class Skip:
    arch: str
    why: str


@dataclass(frozen=True)
class Refusal:
    """A trial of which some cases or all were refused, by mlx-lm or by transformers."""

    arch: str
    oracle: Oracle
    trial: str
    why: str


@dataclass(frozen=True)
class Origin:
    """What a finding's files say of the target."""

    description: str
    release: str | None


@dataclass(frozen=True)
class Hunt:
    target: str
    origin: Origin
    seed: int
    examples: int
    oracles: tuple[Oracle, ...]
    model: str | None  # The real model whose configuration was shrunk.
    patched: bool
    seconds: float
    cases: int
    worker_peak_mb: int
    findings: tuple[Finding, ...]
    checked: tuple[str, ...]
    skipped: tuple[Skip, ...]
    refused: tuple[Refusal, ...]
    # Whether it was cut short, checked nothing, or skipped an architecture that was named.
    incomplete: bool = False
    own_patches: tuple[str, ...] = ()  # Those of a project that were installed too.
    unread_keys: tuple[str, ...] = ()  # Of the real model: transformers reads them, mlx-lm not.

    @property
    def new(self) -> list[Finding]:
        return [finding for finding in self.findings if not finding.known]

    @property
    def was_interrupted(self) -> bool:
        return any(skip.why == INTERRUPTED for skip in self.skipped)
