"""Carries the patches into the processes that `multiprocessing` starts afresh.

They travel with the data that it sends to each child, and not in the environment. So any other
Python that the program runs is left alone.
"""

import sys
from multiprocessing import spawn
from typing import Any

from .edits import Edits, Function
from .runtime import apply_on_import


def patch_future_workers() -> None:
    """Call while `sys.path` still leads to this package."""
    path = sys.path.copy()

    def with_patches(original: Function, /, *args: Any, **kwargs: Any) -> Any:
        # A worker's classes come back under this name, which may still mean the launcher.
        sys.modules["__mp_main__"] = sys.modules["__main__"]
        steps = [_CallInChild(spawn.prepare, {"sys_path": path}), _CallInChild(_start_worker)]
        return original(*args, **kwargs) | {__name__: steps}

    Edits().wrap_method(spawn, "get_preparation_data", with_patches)


def _start_worker() -> None:
    patch_future_workers()
    apply_on_import()


class _CallInChild:
    """Unpickling this makes the call, before the child imports the program's main module."""

    def __init__(self, function: Function, *args: Any) -> None:
        self._call = function, args

    def __reduce__(self) -> tuple[Function, tuple[Any, ...]]:
        return self._call
