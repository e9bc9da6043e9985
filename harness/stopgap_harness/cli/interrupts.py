"""Ctrl-C, and the signals that ask for the same."""

import logging
import math
import signal
import time

_SECONDS_TO_CLEAN_UP = 10


def end_on_request() -> None:
    """The first raises KeyboardInterrupt. More would only cut the cleaning up short."""
    last = -math.inf

    def interrupt(*_: object) -> None:
        nonlocal last
        if time.monotonic() - last > _SECONDS_TO_CLEAN_UP:
            last = time.monotonic()
            logging.getLogger("asyncio").disabled = True  # It lists each task that is dropped.
            raise KeyboardInterrupt

    for request in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(request) != signal.SIG_IGN:  # As under nohup.
            signal.signal(request, interrupt)


def ignore_more() -> None:
    """While Python shuts down, it has no handlers, and a signal would replace the exit status."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
