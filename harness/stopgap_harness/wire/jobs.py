"""What the host asks of one worker. It writes this into the worker's folder."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from stopgap_harness.wire.observations import Drawn

Kind = Literal[
    "scenarios",
    "benchmark",
    "inputs",
    "tests",
    "imports",
    "hunt",
    "scripts",
    "replies",
    "nothing",
    "serving",
    "served models",
]

BENCHMARK_RESULTS = "benchmark.json"  # In the worker's folder.


@dataclass(frozen=True)
class Setup:
    """Where a worker's code comes from, beyond its interpreter."""

    release: str | None = None  # The mlx-lm that must be installed.
    source: str | None = None  # A folder whose mlx_lm goes ahead of the installed one.
    tools: str | None = None  # A folder with pytest, for an interpreter that is not ours.
    bytecode: str | None = None  # Where that interpreter may write its bytecode.
    home: str | None = None  # Where its mlx_lm is.

    @property
    def has_our_mlx(self) -> bool:
        """Whether MLX comes from an environment of ours, as it does not for a user's Python."""
        return bool(self.release or self.source)


@dataclass(frozen=True)
class Search:
    """The inputs to draw for one patch."""

    patch: str
    scenarios: Sequence[str]  # Around the inputs that these name,
    takes_every_step: bool
    starts: Sequence[Drawn] = ()  # and around these.
    witnesses: Sequence[Drawn] = ()  # They run first.
    others: Sequence[Drawn] = ()  # To run as they are.


@dataclass(frozen=True)
class Observing:
    """A worker's part of a comparison."""

    files: Sequence[str]  # Of scenarios, which name inputs and may add workloads and rules.
    # Unless it is given inputs, it draws them, or simplifies one.
    searches: Sequence[Search] = ()
    to_simplify: Drawn | None = None
    seed: int = 0
    examples: int = 0
    configs: dict[str, Any] = field(default_factory=dict)  # By architecture, as another side had.
    has_own_code: bool = False  # Some of the files are a project's.

    @classmethod
    def of(cls, fields: dict[str, Any]) -> "Observing":
        searches = [
            Search(
                **each
                | {
                    key: [Drawn(**e) for e in each[key]]
                    for key in ("starts", "witnesses", "others")
                }
            )
            for each in fields["searches"]
        ]
        whole = fields["to_simplify"] and Drawn(**fields["to_simplify"])
        return replace(cls(**fields), searches=searches, to_simplify=whole)


@dataclass(frozen=True)
class Work:
    kind: Kind
    task: dict[str, Any] = field(default_factory=dict)  # What that kind needs beside its cases.
    has_own_code: bool = False  # A project's, beyond the side's patches.
    watch_changes: bool = False
    on_one_core: bool = False
    installs_first: bool = True  # Otherwise a project's tests must call the installer themselves.
    http_only: bool = False  # Whether the scenarios need mlx-lm only in the server.
    following: dict[str, Any] | None = None  # The fields of a `Following`.


@dataclass(frozen=True)
class Job:
    work: Work
    cases: Sequence[str] | None  # With None, the worker finds them.
    device: str
    setup: Setup
    packages: Sequence[str]  # Whose versions to report.
    pythonpath: Sequence[str]  # A project's own code.
    calling: Mapping[str, dict[str, Any]]  # How to install each of its patches.
    # The rest is the host's `Side`.
    arm: str
    patch: str | None
    installers: Mapping[str, str]
    followed: Sequence[str]
    among_ours: bool

    @property
    def sees_the_project(self) -> bool:
        return bool(self.installers or self.work.has_own_code)

    def write(self, folder: Path) -> None:
        (folder / "job.json").write_text(json.dumps(asdict(self)))

    @classmethod
    def read(cls, folder: Path) -> "Job":
        fields = json.loads((folder / "job.json").read_text())
        return cls(**fields | {"setup": Setup(**fields["setup"]), "work": Work(**fields["work"])})
