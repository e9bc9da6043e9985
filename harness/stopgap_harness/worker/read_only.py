"""Keeps a project's code from rewriting installed modules, as some do to patch mlx-lm.

Such an edit would be in the unpatched arm too, where it would pass for upstream's own fix.
It sends {"kept_from_editing": file}.
"""

import errno
import os
import sys
from pathlib import Path
from typing import Any

from stopgap_harness.wire.events import Events

_WRITES = os.O_WRONLY | os.O_RDWR
# Python's audit events, each with the number of its first arguments that are paths.
_PATHS_IN = {"open": 1, "os.rename": 2, "os.remove": 1, "os.truncate": 1}


def keep_modules_unedited(events: Events, source: str | None) -> None:
    """`source` holds the target's mlx_lm, if that is not installed."""
    # Not by sysconfig, which in a forked worker may speak of another environment.
    installed = [each for each in sys.path if each.endswith(("site-packages", "dist-packages"))]
    homes = [Path(each).resolve() for each in (*installed, source) if each]

    def refuse_edits(event: str, arguments: tuple[Any, ...]) -> None:
        if event not in _PATHS_IN or (event == "open" and not arguments[2] & _WRITES):
            return
        for path in arguments[: _PATHS_IN[event]]:
            if module := _module_at(path, homes):
                events.send(kept_from_editing=module)
                raise PermissionError(errno.EACCES, "stopgap keeps this file as it is", path)

    sys.addaudithook(refuse_edits)


def _module_at(path: Any, homes: list[Path]) -> str | None:
    """A backup or a draft of one counts too."""
    if isinstance(path, int) or ".py" not in (file := Path(os.fsdecode(path))).suffixes:
        return None
    file = file.parent.resolve() / file.name
    inside = (file.relative_to(each) for each in homes if file.is_relative_to(each))
    return next((str(each).rpartition(".py")[0] + ".py" for each in inside), None)
