"""Looks after a project's server: it may listen only on loopback, and it ends with its worker."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from ipaddress import ip_address

import psutil

from stopgap_harness.errors import UsageError
from stopgap_harness.running.supervisor import Worker

_SECONDS_BETWEEN_LOOKS = 0.3


@contextmanager
def looking_after(worker: Worker) -> Iterator[None]:
    warden, is_over = _Warden(worker), threading.Event()

    def keep_looking() -> None:
        while not is_over.wait(_SECONDS_BETWEEN_LOOKS):
            warden.look()

    (thread := threading.Thread(target=keep_looking, daemon=True)).start()
    try:
        yield
    finally:
        is_over.set()
        thread.join()
        warden.look()
        warden.end_all()
    if warden.exposed:
        raise UsageError(
            f"your server listens on {warden.exposed}, so it was ended. Add what keeps it on "
            "loopback to its command, such as --host 127.0.0.1"
        )


class _Warden:
    def __init__(self, worker: Worker) -> None:
        self.exposed: str | None = None
        self._worker, self._read = worker, 0
        # A child that has left its parent is still known. psutil sees it if an id is used again.
        self._processes: set[psutil.Process] = set()

    def look(self) -> None:
        news = self._worker.events[self._read :]
        self._read += len(news)
        for pid in filter(None, (each.get("pid") or each.get("server") for each in news)):
            with suppress(psutil.Error):
                self._processes.add(psutil.Process(pid))
        for process in [*self._processes]:
            with suppress(psutil.Error):
                self._processes.update(process.children())
                for each in process.net_connections("tcp"):
                    if each.status == psutil.CONN_LISTEN and not _is_loopback(each.laddr[0]):
                        self.exposed = each.laddr[0]
        if self.exposed:
            self.end_all()
            self._worker.trouble = "the server was ended"

    def end_all(self) -> None:
        for process in self._processes:
            with suppress(psutil.Error):
                process.kill()


def _is_loopback(address: str) -> bool:
    return ip_address(address.removeprefix("::ffff:")).is_loopback
