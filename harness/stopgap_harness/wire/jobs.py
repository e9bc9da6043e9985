"""What the host asks of one worker. It writes this into the worker's folder."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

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
class Job:
    arm: str
    patch: str | None
    device: str
    setup: Setup = Setup()
    packages: Sequence[str] = ()  # Whose versions to report.
    pythonpath: Sequence[str] = ()  # A project's own code.
    installers: Mapping[str, str] = field(default_factory=dict)  # Its patches for this arm, by id.
    watch_changes: bool = False
    on_one_core: bool = False
    # The names of mlx-lm to follow, of the one installer. In the arm "off" they stay upstream's.
    followed: Sequence[str] = ()
    # The work is one of these.
    scenario_files: Mapping[str, str] = field(default_factory=dict)  # By id.
    is_benchmark: bool = False
    hunt: dict[str, Any] | None = None
    generated: dict[str, Any] | None = None  # A `family`, and its `inputs` or null.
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
