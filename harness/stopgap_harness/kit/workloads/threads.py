"""The dimension that every workload shares: the thread on which a session runs."""

import importlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from stopgap_harness.kit.checks import NotApplicable
from stopgap_harness.wire.observations import IMPORTED_ELSEWHERE

T = TypeVar("T")

THREADS = ["main", "other", IMPORTED_ELSEWHERE]

_other, _third = ThreadPoolExecutor(1), ThreadPoolExecutor(1)


def on_thread(thread: str, work: Callable[[], T]) -> T:
    """The worker itself sees to it that MLX was imported elsewhere."""
    return _other.submit(work).result() if thread == "other" else work()


def on_another_thread(work: Callable[[], T]) -> T:
    """On one that no session runs on. It lives on afterwards, as a server's would."""
    return _third.submit(work).result()


def require_generation_here() -> None:
    mx = importlib.import_module("mlx.core")
    stream = getattr(importlib.import_module("mlx_lm.generate"), "generation_stream", None)
    try:
        mx.eval(mx.arange(2, stream=stream))
    except RuntimeError:
        why = "with this mlx, this mlx-lm generates only on the thread that imported it"
        raise NotApplicable(why) from None
