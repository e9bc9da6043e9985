"""Keeps a worker on one core, which about halves the time that a tiny model takes on Linux.

MLX hands each operation to another thread, and a tiny model spends most of its time on that. On
one core, under a policy by which a waking thread does not cut in, they are handed over in bulk.
"""

import os
import random
import socket
import sys
from contextlib import suppress
from itertools import product

_MOST_WORKERS_A_CORE = 4

_claims: list[socket.socket] = []


def stay_on_one_core() -> None:
    """Call before MLX starts its threads."""
    if sys.platform != "linux":
        return
    cores = list(os.sched_getaffinity(0))
    random.SystemRandom().shuffle(cores)
    for place, core in product(range(_MOST_WORKERS_A_CORE), cores):
        with suppress(OSError):
            # A name that all runs on the machine see, and that is freed however we end.
            # Nothing listens on it.
            claim = socket.socket(socket.AF_UNIX)
            claim.bind(f"\0mlx-stopgap-core-{core}-{place}")
            _claims.append(claim)
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
            os.sched_setaffinity(0, {core})
            return
