"""What the host asks of one worker. It writes this into the worker's folder."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from stopgap_harness.wire.observations import Drawn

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


@dataclass(frozen=True)
class Observing:
    """A worker's part of a comparison."""

    files: Sequence[str]  # Of scenarios, which name inputs and may add workloads and rules.
    # It draws inputs, or simplifies one, or is given them.
    searches: Sequence[Search] = ()
    to_simplify: Drawn | None = None
    inputs: Sequence[Drawn] = ()
    seed: int = 0
    examples: int = 0
    traced: Sequence[str] = ()  # The folders in which to note the lines that run.
    patched: Sequence[str] = ()  # The names under which that code stands.
    configs: dict[str, Any] = field(
        default_factory=dict
    )  # By architecture, as another side had it.
    imports_elsewhere: bool = False  # MLX is imported on a thread of its own.

    def running(self, inputs: Sequence[Drawn]) -> "Observing":
        return replace(self, searches=(), inputs=inputs)

    @classmethod
    def of(cls, fields: dict[str, Any]) -> "Observing":
        searches = [
            Search(**each | {"starts": [Drawn(**start) for start in each["starts"]]})
            for each in fields["searches"]
        ]
        whole = fields["to_simplify"] and Drawn(**fields["to_simplify"])
        inputs = [Drawn(**each) for each in fields["inputs"]]
        return replace(cls(**fields), searches=searches, to_simplify=whole, inputs=inputs)


@dataclass(frozen=True)
class Job:
    arm: str
    patch: str | None
    device: str
    setup: Setup = Setup()
    packages: Sequence[str] = ()  # Whose versions to report.
    pythonpath: Sequence[str] = ()  # A project's own code.
    installers: Mapping[str, str] = field(default_factory=dict)  # Its patches for this arm, by id.
    calling: Mapping[str, dict[str, Any]] = field(default_factory=dict)  # How to install each.
    watch_changes: bool = False
    on_one_core: bool = False
    among_ours: bool = False  # The arm has all our other patches too.
    # The names of mlx-lm to follow, of the one installer. In the arm "off" they stay upstream's.
    followed: Sequence[str] = ()
    # The work is one of these.
    scenario_files: Mapping[str, str] = field(default_factory=dict)  # By id.
    is_benchmark: bool = False
    hunt: dict[str, Any] | None = None
    replies: Sequence[dict[str, Any]] = ()  # The fields of each `Errand`.
    observing: dict[str, Any] | None = None  # The fields of an `Observing`.
    tests: dict[str, Any] | None = None  # The `root` and `paths` of a project's own.
    installs_first: bool = True  # Otherwise those tests must call the installer themselves.
    modules: Sequence[str] = ()  # A project's own, to import.
    http_only: bool = False  # Whether the scenarios need mlx-lm only in the server.

    def write(self, folder: Path) -> None:
        (folder / "job.json").write_text(json.dumps(asdict(self)))

    @classmethod
    def read(cls, folder: Path) -> "Job":
        fields = json.loads((folder / "job.json").read_text())
        return cls(**fields | {"setup": Setup(**fields["setup"])})
