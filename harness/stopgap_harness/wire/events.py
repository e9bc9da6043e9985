"""What a worker tells the host: one JSON object a line, through a named pipe in its folder.

{"facts": {...}}                    versions and the like, for the target
{"starting": device or null}        MLX is being tried on the device, or works on it
{"installing": id or null}          a project's own patch is being installed, or is in
{"cause": text}                     what its installer raised
{"does_not_fit": true}              the arm's patch of ours raised as it was installed
{"changes": {...}}                  what the arm's one patch changed in mlx-lm
{"cases": [ids]}                    the cases that it has found, if it was given none
{"at_stake": [ids], "log_at": n}    the cases that a crash or a hang would now cost
{"case": id, "result": {...}}       what came of one
{"turn": [case, round]}             a benchmark waits until the host lets it go on
{"done": true}                      the worker ended by itself

The module of each kind of work lists any further events.
"""

import json
import os
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

Event = dict[str, Any]

# In a worker's folder. The host writes a byte to the second when it is the worker's turn.
EVENT_PIPE, TURN_PIPE = "events.fifo", "turns.fifo"


class Events:
    """The worker's end."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._lock = threading.RLock()  # A pipe keeps only short writes whole.
        os.register_at_fork(after_in_child=self._lock._at_fork_reinit)  # type: ignore[attr-defined]

    def send(self, **event: Any) -> None:
        with self._lock, (self._folder / EVENT_PIPE).open("w") as pipe:
            pipe.write(json.dumps(event) + "\n")

    def has_a_reader(self) -> bool:
        try:
            os.close(os.open(self._folder / EVENT_PIPE, os.O_WRONLY | os.O_NONBLOCK))
        except OSError:
            return False
        return True

    def begin(self, cases: Sequence[str]) -> None:
        self.send(at_stake=cases, log_at=log_file(self._folder).stat().st_size)

    def finish(self, case: str, result: dict[str, Any]) -> None:
        self.send(case=case, result=result)

    def wait_for_turn(self, *turn: int) -> None:
        self.send(turn=turn)
        with (self._folder / TURN_PIPE).open("rb", buffering=0) as pipe:
            pipe.read(1)


def log_file(folder: Path) -> Path:
    return folder / "output.log"
