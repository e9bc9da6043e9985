"""The names of mlx-lm that a running program has replaced."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import partial, partialmethod
from types import CodeType, FrameType, FunctionType

from stopgap_harness.worker.attributes import Watch
from stopgap_harness.worker.project_files import is_own
from stopgap_harness.worker.slots import Slot, code_of


class Replacements:
    def __init__(self, folders: Sequence[str]) -> None:
        self._folders, self._watch = folders, Watch()

    def now(self) -> dict[str, list[CodeType]]:
        """With the project's functions under each. One that a library has replaced is left out."""
        found = {}
        with suppress(KeyError, RuntimeError):  # Another thread is importing.
            for name in self._watch.changes()["replaced"]:
                value = state.value if (state := Slot(name).read()) else None
                codes = self._own_code(value)
                is_a_setting = name.rpartition(".")[2].isupper() and not callable(value)
                if codes or is_a_setting or _has_no_home(value):
                    found[name] = codes
        return found

    def bypassed(self, frame: FrameType) -> str | None:
        """Takes a call of mlx-lm's code. Gives its name, if the project's code stands there now."""
        code, name = frame.f_code, frame.f_globals["__name__"]
        owner: object = sys.modules.get(name)
        for part in code.co_qualname.split(".")[:2]:
            owner, name = getattr(owner, "__dict__", {}).get(part), f"{name}.{part}"
            if self._own_code(owner) and self._watch.original(name) not in (None, owner):
                first = frame.f_locals.get(code.co_varnames[0]) if code.co_argcount else None
                return None if isinstance(owner, type) and isinstance(first, owner) else name
        return None

    def _own_code(self, value: object) -> list[CodeType]:
        inner = vars(value).get("__wrapped__") if type(value) is FunctionType else None
        codes = [*code_of(value), *code_of(inner)]
        if not codes and callable(value):
            codes = [*code_of(type(value))]
        return [each for each in codes if is_own(each.co_filename, self._folders)]


def _has_no_home(value: object) -> bool:
    """No library can have put it there: `exec` made it, or it binds arguments."""
    is_made_up = type(value) is FunctionType and value.__code__.co_filename.startswith("<")
    return is_made_up or type(value) in (partial, partialmethod)
