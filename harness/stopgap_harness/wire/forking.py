"""A process from a fork server, with the part of `Popen`'s interface that we use."""

import fcntl
import json
import os
import select
import socket
import sys
import termios
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

VARIABLE = "STOPGAP_FORK_SERVER"


@contextmanager
def address_of(path: Path) -> Iterator[str]:
    """A socket's path may have only about 100 bytes, so go through its folder's descriptor."""
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{folder}/{path.name}"
    finally:
        os.close(folder)


class Forked:
    """Runs `python -m ARGUMENTS`. It is ended at the latest when this process ends."""

    def __init__(
        self,
        fork_server: Path,
        python: str,
        arguments: Sequence[str],
        *,
        cwd: Path,
        env: Mapping[str, str],
        output: int,
        whole_group: bool,
    ) -> None:
        self._status: int | None = None
        self._waiting = threading.Lock()
        self._connection = socket.socket(socket.AF_UNIX)
        request = {"arguments": arguments, "cwd": str(cwd), "env": env, "whole_group": whole_group}
        request["python"] = python
        # As a child of this process would have them: see worker/cores.py.
        if sys.platform == "linux":
            request |= {"cores": [*os.sched_getaffinity(0)], "policy": os.sched_getscheduler(0)}
        try:
            with address_of(fork_server) as address:
                self._connection.connect(address)
            socket.send_fds(self._connection, [b"."], [output])
            self._connection.sendall(json.dumps(request).encode() + b"\n")
        except ConnectionError:
            self._status = 1

    def poll(self) -> int | None:
        is_over = self._status is not None or select.select([self._connection], [], [], 0)[0]
        return self.wait() if is_over else None

    def wait(self) -> int:
        with self._waiting:
            if self._status is None:
                with self._connection:
                    try:
                        self._status = int(self._connection.recv(16))
                    except (ConnectionError, ValueError):  # The fork server has gone.
                        self._status = 1
            return self._status

    def kill(self) -> None:
        with suppress(OSError, ValueError):  # It has ended, and the connection is closed.
            self._connection.shutdown(socket.SHUT_WR)
            # A server that is still importing has not read the request: there is no end to await.
            if any(fcntl.ioctl(self._connection, termios.TIOCOUTQ, bytes(4))):
                self._connection.shutdown(socket.SHUT_RD)
