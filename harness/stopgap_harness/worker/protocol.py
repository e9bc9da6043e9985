"""The host writes one `Job`. The worker appends events to a file, one JSON object a line.

{"facts": {...}}                    versions and the like, for the target
{"starting": device or null}        MLX is being tried on the device, or works on it
{"at_stake": [ids], "log_at": n}    the scenarios that a crash or a hang would now cost
{"installing": id or null}          a project's own patch is being installed, or is in
{"changes": {...}}                  what the arm's one patch changed in mlx-lm
{"result": {...}}                   one scenario's outcome
{"failure": text}                   a benchmark has failed
{"done": true}                      the worker ended by itself
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any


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
    release: str  # The target's id.
    arm: str
    patch: str | None
    device: str
    scenario_files: dict[str, str]  # id -> path
    http_only: bool = False
    packages: Sequence[str] = ()  # Whose versions to report.
    setup: Setup = Setup()
    pythonpath: Sequence[str] = ()  # A project's own code.
    installers: Mapping[str, str] = field(default_factory=dict)  # Its patches for this arm, by id.
    watch_changes: bool = False
    is_benchmark: bool = False
    on_one_core: bool = False
    hunt: dict[str, Any] | None = None  # A task for hunt/tasks.py, in place of scenarios.

    def write(self, folder: Path) -> None:
        (folder / "job.json").write_text(json.dumps(asdict(self)))

    @classmethod
    def read(cls, folder: Path) -> "Job":
        fields = json.loads((folder / "job.json").read_text())
        return cls(**fields | {"setup": Setup(**fields["setup"])})


class Events:
    def __init__(self, folder: Path) -> None:
        self._path = folder / "events.jsonl"
        self._path.touch()
        self._read_up_to = 0

    def send(self, **event: Any) -> None:
        with self._path.open("a") as file:
            file.write(json.dumps(event) + "\n")

    def receive(self) -> list[dict[str, Any]]:
        """The events that have arrived whole since the last call."""
        with self._path.open("rb") as file:
            file.seek(self._read_up_to)
            lines = [line for line in file if line.endswith(b"\n")]
        self._read_up_to += sum(map(len, lines))
        return [json.loads(line) for line in lines]


def log_file(folder: Path) -> Path:
    return folder / "output.log"
