"""On the CPU each new compiled kernel takes a run of g++, and hybrid models have dozens."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from stopgap_harness.kit.checks import control


@contextmanager
def uncompiled_on_cpu() -> Iterator[None]:
    import mlx.core as mx  # Late: a scenario against a URL has none.

    if mx.default_device() != mx.cpu or "MLX_DISABLE_COMPILE" in os.environ:
        yield
        return
    mx.disable_compile()
    try:
        yield
    finally:
        mx.enable_compile()


def control_compiling() -> None:
    """For a fault that shows only in compiled code."""
    control(
        "MLX_DISABLE_COMPILE" not in os.environ,
        "mx.compile is on, as this fault shows only then. On Linux that needs g++",
    )
