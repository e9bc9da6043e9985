"""Turns `mx.compile` off for a moment."""

import functools
import importlib
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# MLX has one switch for the whole process. Other threads lose only speed while it is off.
_switch = threading.RLock()


@contextmanager
def uncompiled() -> Iterator[None]:
    mx = importlib.import_module("mlx.core")
    with _switch:
        was_on = _compile_test()()
        mx.disable_compile()
        try:
            yield
        finally:
            if was_on:
                mx.enable_compile()


@functools.cache
def _compile_test() -> Callable[[], bool]:
    """MLX does not say whether it compiles. If it does, a function's Python body runs only once."""
    mx = importlib.import_module("mlx.core")
    zero, runs = mx.array(0), []
    function = mx.compile(lambda value: runs.append(1) or value)  # type: ignore[func-returns-value]

    def is_on() -> bool:
        runs.clear()
        function(zero)
        function(zero)
        return len(runs) < 2

    return is_on
