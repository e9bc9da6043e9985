"""Counts how often each patch has made an outcome differ from mlx-lm's own."""

import logging
import threading
from collections import Counter

counts: Counter[str] = Counter()
_lock = threading.Lock()


def note_change(patch_id: str, what: str) -> None:
    with _lock:
        counts[patch_id] += 1
        is_first = counts[patch_id] == 1
    if is_first:
        # A warning, since a program that has not set up logging shows nothing less.
        logging.getLogger("mlx_stopgap").warning("%s changed an outcome: %s", patch_id, what)
