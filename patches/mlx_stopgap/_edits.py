"""Changes to mlx-lm's classes and modules that can be taken back."""

import functools
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

Function = Callable[..., Any]

_ABSENT = object()


class Edits:
    """The changes made by one patch."""

    def __init__(self) -> None:
        self._undo_steps: list[Callable[[], None]] = []
        self._active = True

    def set(self, owner: type, name: str, value: object) -> None:
        """Add or replace a class attribute."""
        previous = vars(owner).get(name, _ABSENT)

        def undo() -> None:
            if vars(owner).get(name) is not value:
                return  # Someone patched over us, and their patch is theirs to remove.
            if previous is _ABSENT:
                delattr(owner, name)
            else:
                setattr(owner, name, previous)

        setattr(owner, name, value)
        self._undo_steps.append(undo)

    def wrap_method(self, owner: type, name: str, around: Function) -> None:
        """Route calls of a method through `around(original, self, ...)`."""
        self.set(owner, name, self._wrapper(getattr(owner, name), around))

    def wrap_function(self, original: Function, around: Function) -> None:
        """Route calls through `around(original, ...)`, in every module that imported it."""
        wrapper = self._wrapper(original, around)
        self._undo_steps.append(lambda: _rebind(wrapper, original))
        _rebind(original, wrapper)

    def on_undo(self, step: Callable[[], None]) -> None:
        self._undo_steps.append(step)

    def undo(self) -> None:
        self._active = False
        while self._undo_steps:
            self._undo_steps.pop()()

    def _wrapper(self, original: Function, around: Function) -> Function:
        # A wrapper that others still hold after undo() must stop acting.
        @functools.wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if self._active:
                return around(original, *args, **kwargs)
            return original(*args, **kwargs)

        return wrapper


def _rebind(old: object, new: object) -> None:
    for module_name, module in list(sys.modules.items()):
        if module_name.partition(".")[0] in _NEVER_IMPORT_MLX_LM:
            continue
        if not issubclass(type(module), ModuleType):
            continue
        # Plain attribute access would make a lazy module load itself.
        namespace = object.__getattribute__(module, "__dict__")
        for name in [name for name, value in namespace.copy().items() if value is old]:
            namespace[name] = new


# Searching these would take most of apply()'s time.
_NEVER_IMPORT_MLX_LM = sys.stdlib_module_names | {
    "huggingface_hub",
    "numpy",
    "torch",
    "transformers",
}
