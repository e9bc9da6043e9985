"""Runs mlx-lm's samplers uncompiled on one thread. MLX's own switch would affect every thread."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from .._core.edits import Function

_is_off = ContextVar("is_off", default=False)


@contextmanager
def uncompiled() -> Iterator[None]:
    """Acts on the functions that are called through `compiled_unless_off`."""
    token = _is_off.set(True)
    try:
        yield
    finally:
        _is_off.reset(token)


def compiled_unless_off(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    # No probe: probes run uncompiled, to save g++'s time.
    return (source_of(function) if _is_off.get() else function)(*args, **kwargs)


def source_of(function: Any) -> Any:
    """The Python function behind one from `mx.compile`. Any other function is its own source."""
    # A compiled function takes all its attributes from its source, `__call__` included.
    return function.__call__.__self__
