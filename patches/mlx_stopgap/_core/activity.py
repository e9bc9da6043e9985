"""Counts how often each patch has made an outcome differ from mlx-lm's own."""

import logging
import os
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

counts: Counter[str] = Counter()
log = logging.getLogger("mlx_stopgap")
_lock = threading.Lock()
_is_paused = False


def note_change(patch_id: str, what: str, logs_each: bool = False) -> None:
    if _is_paused:
        return
    with _lock:
        counts[patch_id] += 1
        is_first = counts[patch_id] == 1
    if is_first or logs_each:
        # A warning, since a program that has not set up logging shows nothing less.
        log.warning("%s changed an outcome: %s", patch_id, what)


@contextmanager
def paused() -> Iterator[None]:
    """For a probe. It holds on every thread, because probes start threads of their own."""
    global _is_paused
    was_paused, _is_paused = _is_paused, True
    try:
        yield
    finally:
        _is_paused = was_paused


def _start_afresh() -> None:
    global _lock
    _lock = threading.Lock()  # A thread that the fork left behind may hold the old one.
    counts.clear()


os.register_at_fork(after_in_child=_start_afresh)
