"""Witnesses: for each mending branch of our patches, a small input that takes it and is mended."""

from dataclasses import dataclass
from pathlib import Path

import msgspec

from stopgap_harness.wire.observations import Drawn, Input

# For each patch a file, with a `Witness` on each line.
FOLDER = Path(__file__).parents[1] / "witnesses"


@dataclass(frozen=True)
class Witness:
    release: str  # A pinned one, on which stock breaks the rule and the patch mends that.
    workload: str
    rule: str
    input: Input

    def drawn_for(self, patch: str) -> Drawn:
        return Drawn(self.workload, self.input, patch, self.rule)


def witnesses_of(patch: str) -> list[Witness]:
    file = FOLDER / f"{patch}.jsonl"
    return msgspec.json.Decoder(Witness).decode_lines(file.read_bytes()) if file.exists() else []
