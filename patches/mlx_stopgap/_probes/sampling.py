"""Lets a probe draw random numbers without disturbing the program that it runs in."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

import mlx.core as mx
from mlx_lm import sample_utils

from .._core.edits import INNERMOST, Edits
from .._shared.compiling import compiled_unless_off, uncompiled

Result = TypeVar("Result")


def sampling(function: Callable[[], Result]) -> Result:
    """Call something that samples, with a fixed seed."""

    def call() -> Result:
        with _uncompiled_samplers():
            mx.random.seed(0)
            return function()

    # Some releases of mlx expose only the main thread's random state, so only it can be restored.
    if threading.current_thread() is not threading.main_thread():
        return on_another_thread(call)
    with _same_random_state():
        return call()


def on_another_thread(function: Callable[[], Result]) -> Result:
    """Use it sparingly: MLX keeps a stream for each thread."""
    with _same_random_state(), ThreadPoolExecutor(1) as thread:
        return thread.submit(function).result()


def as_main_thread(function: Callable[[], Result]) -> Callable[[], Result]:
    """The main thread need not be the one that imported MLX. This has another pass for it."""

    def call() -> Result:
        edits, pretender = Edits(), threading.current_thread()
        pretender.name = threading.main_thread().name

        def main_thread(original: Callable[[], threading.Thread]) -> threading.Thread:
            return pretender if threading.current_thread() is pretender else original()

        edits.wrap_method(threading, "main_thread", main_thread)
        try:
            return function()
        finally:
            edits.undo()

    return call


@contextmanager
def _uncompiled_samplers() -> Iterator[None]:
    """On the CPU, each compiled sampler would take a second of g++."""
    edits = Edits()
    try:
        for name in list(vars(sample_utils)):
            if name.startswith(("apply_", "categorical_")):
                edits.wrap_method(sample_utils, name, compiled_unless_off, INNERMOST)
        with uncompiled():
            yield
    finally:
        edits.undo()


@contextmanager
def _same_random_state() -> Iterator[None]:
    high, low = before = mx.random.state[0].tolist()
    try:
        yield
    finally:
        if mx.random.state[0].tolist() != before:
            mx.random.seed(high << 32 | low)
