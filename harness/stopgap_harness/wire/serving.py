"""How a project's own server is run and watched.

A watched process sends these events. A `place` is [file, line, function].

{"pid": id}                             the process has started
{"fed": n}                              so many tokens went into the model
{"called": place}                       a function of the project's, at its first line
{"line": place}                         one of the lines that were asked for has run
{"raised": text, "at": place}           an exception reached the project's code
{"asked": name, "has": bool, "at": place}   `hasattr` or `getattr` of something of mlx-lm or mlx
{"replaced": name, "by": [place]}       a name of mlx-lm, and the project's functions under it
{"original": name, "by": place, "instead_of": name or null}
                                        a function of mlx-lm ran, perhaps although it was replaced

The worker sends {"server": pid}, {"waiting": true} until that answers, and {"request": label}.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

VARIABLE = "STOPGAP_WATCHING"

SESSIONS = (
    *("greedy", "streamed", "second turn", "exact repeat", "long shared prefix", "stop strings"),
    *("bias after a plain request", "several at once", "client that leaves"),
)
ALONE = "alone: "  # With a request's fields as JSON, a session of just that request.


@dataclass(frozen=True)
class Watching:
    events: str  # The worker's folder.
    device: str
    folders: Sequence[str]  # The project's.
    lines: Mapping[str, Sequence[int]] = field(default_factory=dict)  # To report, by file.
    # With either of these, only tokens are counted.
    kept_off: Sequence[str] = ()  # Names that stay upstream's.
    following: dict[str, Any] | None = None  # The fields of a `Following`.
    source: str | None = None  # As in `Setup`.

    def to_environment(self) -> dict[str, str]:
        return {VARIABLE: json.dumps(asdict(self))}
