"""On the CPU each new compiled kernel takes a run of g++, and hybrid models have dozens."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import mlx.core as mx


@contextmanager
def uncompiled_on_cpu() -> Iterator[None]:
    if mx.default_device() != mx.cpu or "MLX_DISABLE_COMPILE" in os.environ:
        yield
        return
    mx.disable_compile()
    try:
        yield
    finally:
        mx.enable_compile()
