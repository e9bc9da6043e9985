"""What a worker tells the host: one JSON object a line, through a named pipe in its folder.

{"facts": {...}}                    versions and the like, for the target
{"starting": device or null}        MLX is being tried on the device, or works on it
{"installing": id or null}          a project's own patch is being installed, or is in
{"cause": text}                     what its installer raised
{"changes": {...}}                  what the arm's one patch changed in mlx-lm
{"at_stake": [ids], "log_at": n}    the scenarios that a crash or a hang would now cost
{"result": {...}}                   one scenario's outcome
{"inputs": [...]}                   the generated inputs that it is about to run
{"observation": {...}}              what came of the next of them
{"reached": {file: [lines]}}        the lines that those inputs ran
{"turn": [case, round]}             a benchmark waits until the host lets it go on
{"failure": text}                   a benchmark has failed
{"done": true}                      the worker ended by itself

worker/hunt_tasks.py lists the events of a hunt, and worker/own_tests.py those of a project's tests.
Those of `compare` are in worker/replies.py.
"""

import json
import threading
from pathlib import Path
from typing import Any

Event = dict[str, Any]

# In a worker's folder. The host writes a byte to the second when it is the worker's turn.
EVENT_PIPE, TURN_PIPE = "events.fifo", "turns.fifo"


class Events:
    """The worker's end."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._lock = threading.Lock()  # A pipe keeps only short writes whole.

    def send(self, **event: Any) -> None:
        with self._lock, (self._folder / EVENT_PIPE).open("w") as pipe:
            pipe.write(json.dumps(event) + "\n")

    def wait_for_turn(self, *turn: int) -> None:
        self.send(turn=turn)
        with (self._folder / TURN_PIPE).open("rb", buffering=0) as pipe:
            pipe.read(1)


def log_file(folder: Path) -> Path:
    return folder / "output.log"
