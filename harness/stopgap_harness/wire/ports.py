"""Sets a port aside for a server, which may take many seconds to bind it."""

import errno
import random
import socket
from collections.abc import Iterator
from contextlib import contextmanager

# Below those that Linux and macOS hand to any program that asks for a free one.
_PORTS = range(20000, 32768)


@contextmanager
def reserved_port() -> Iterator[int]:
    """Otherwise two servers could get one port, and a client would speak to the wrong one."""
    for port in random.SystemRandom().sample(_PORTS, len(_PORTS)):
        # The UDP port of that number is a lock that all runs see, and is freed however we end.
        with socket.socket(type=socket.SOCK_DGRAM) as lock:
            if _binds(lock, port) and _is_free(port):
                yield port
                return
    raise OSError(f"no port from {_PORTS[0]} to {_PORTS[-1]} is free")


def _is_free(port: int) -> bool:
    with socket.socket() as probe:
        return _binds(probe, port)


def _binds(unbound: socket.socket, port: int) -> bool:
    try:
        unbound.bind(("127.0.0.1", port))
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            raise
        return False
    return True
