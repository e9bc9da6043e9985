"""What a run knows of each copy of mlx-lm that it has tested."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import astuple, dataclass, field
from typing import Literal

from packaging.version import InvalidVersion, Version

from stopgap_harness.records.upstream import UpstreamChange

TargetKind = Literal["release", "commit", "folder", "interpreter", "server"]


@dataclass(frozen=True)
class Changes:
    """The attributes of mlx-lm that one patch changed."""

    replaced: tuple[str, ...]
    added: tuple[str, ...]
    marks: tuple[str, ...] = ()  # Those of the added that do nothing: flags, and kept originals.

    def within(self, names: Sequence[str]) -> "Changes":
        return Changes(*(tuple(n for n in each if n in names) for each in astuple(self)))

    @property
    def in_force(self) -> list[str]:
        return [name for name in (*self.replaced, *self.added) if name not in self.marks]


@dataclass(frozen=True)
class Target:
    """What was tested. Facts that only a worker knows are None if none could start."""

    id: str
    mlx_lm: str | None
    device: str
    platform: str
    gates_on: tuple[str, ...]
    extra_requirements: tuple[str, ...] = ()
    commit: str | None = None
    mlx: str | None = None
    transformers: str | None = None
    python: str | None = None
    compile_enabled: bool | None = None
    kind: TargetKind = "release"
    # Of any other package that a gate or a scenario names.
    versions: dict[str, str] = field(default_factory=dict, hash=False)
    requested: str | None = None  # How a commit was named.
    repository: str | None = None  # Where it is, if not upstream.
    uncommitted: bool = False  # Whether a folder differs from its commit.
    changes: dict[str, Changes] = field(default_factory=dict, hash=False)  # By patch.
    device_name: str | None = None  # The chip, as MLX names it.
    # By patch, why a project's own could not be installed.
    install_errors: dict[str, str] = field(default_factory=dict, hash=False)
    # In a merge, the patches whose fault seems gone here although no one run found that.
    unconfirmed: tuple[str, ...] = ()
    upstream: dict[str, UpstreamChange] = field(default_factory=dict, hash=False)  # By patch.
    trouble: str | None = None  # Why it could not be tested at all.
    working_set_mb: int | None = None  # What Metal recommends for all processes together.
    # A project's patches that set only names which it lacks, and which nothing reads.
    unread: tuple[str, ...] = ()
    # By patch, why it cannot be installed here, going by its source.
    idle: dict[str, str] = field(default_factory=dict, hash=False)
    # A project's patches with no entry whose source reads as that of a feature.
    features: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.kind == "release":
            Version(self.mlx_lm or "")

    def version_of(self, package: str) -> str | None:
        known = {"mlx-lm": self.mlx_lm, "mlx": self.mlx, "transformers": self.transformers}
        return (known | self.versions).get(package)

    def is_before(self, other: "Target") -> bool:
        """By the version that each gives itself. Without one, it could be either."""
        with suppress(InvalidVersion):
            return Version(self.mlx_lm or "") < Version(other.mlx_lm or "")
        return False
