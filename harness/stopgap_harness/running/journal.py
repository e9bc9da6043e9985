"""The arms that a run has finished, kept until it ends so that `--resume` can pick them up."""

import hashlib
import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from stopgap_harness.files import cache_folder, write_whole
from stopgap_harness.records.runs import Result

Finished = tuple[list[Result], dict[str, Any]]


@dataclass
class Journal:
    resume: bool
    entries: list[Path] = field(default_factory=list)

    @staticmethod
    def entry_for(everything_that_matters: Sequence[object]) -> Path:
        digest = hashlib.sha256(json.dumps(everything_that_matters, default=str).encode())
        return cache_folder("unfinished") / digest.hexdigest()[:32]

    def recall(self, entry: Path) -> Finished | None:
        if not self.resume:
            return None
        try:
            finished: Finished = msgspec.convert(json.loads(entry.read_bytes()), Finished)
        except (OSError, ValueError, msgspec.ValidationError):
            return None
        self.entries.append(entry)
        return finished

    def note(self, entry: Path, finished: Finished) -> None:
        if all(result.outcome != "error" for result in finished[0]):  # It may not recur.
            with suppress(OSError):  # It only saves time, so a full disk must not cost a result.
                write_whole(entry, json.dumps(msgspec.to_builtins(finished)).encode())
                self.entries.append(entry)

    def close(self) -> None:
        for entry in self.entries:
            entry.unlink(missing_ok=True)
