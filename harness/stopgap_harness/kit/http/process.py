"""The target's own `mlx_lm.server`, as a child process on loopback."""

import os
import re
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from stopgap_harness.kit.http.failures import ServerDown
from stopgap_harness.wire import forking
from stopgap_harness.wire.forking import Forked
from stopgap_harness.wire.ports import reserved_port
from stopgap_harness.wire.settings import ServerSettings

_LAUNCHER = "stopgap_harness.worker.server"
_LISTENING = "Starting httpd at"
_PORT_TAKEN = "Address already in use"
_LOG_RECORD = re.compile(r"127\.0\.0\.1 - - \[|\d{4}-\d\d-\d\d \d\d:\d\d:\d\d,\d+ - ")
# The HTTP side outlives the generation thread, so only the log shows that it died.
_DEATH_NOTICES = ("generation thread died:", "(_generate):")


class ServerProcess:
    """Ends itself when its generation thread dies, so that no request waits for it."""

    def __init__(
        self, model: Path, port: int, settings: ServerSettings, options: Sequence[str]
    ) -> None:
        self.url = f"http://127.0.0.1:{port}"
        self.log: deque[str] = deque(maxlen=60)
        self._death: str | None = None
        self._listening = False
        self._settled = threading.Event()
        arguments = [_LAUNCHER, "mlx_lm.server", "--model", str(model), "--host", "127.0.0.1"]
        reading, writing = os.pipe()
        try:
            self._process = _launch(
                [*arguments, "--port", str(port), *options], model, settings, writing
            )
        finally:
            os.close(writing)
        lines = os.fdopen(reading, errors="replace")
        self._reader = threading.Thread(target=self._read, args=[lines], daemon=True)
        self._reader.start()

    @classmethod
    def start(
        cls, model: Path, settings: ServerSettings, options: Sequence[str] = ()
    ) -> "ServerProcess":
        """Wait until its log says that it listens."""
        with reserved_port() as port:
            server = cls(model, port, settings, options)
            try:
                server._settled.wait()
            finally:
                if not server._listening:
                    server.stop()
        if not server._listening:
            last_words = server.log[-1] if server.log else "it said nothing"
            raise RuntimeError(f"the server did not start: {last_words}")
        return server

    def check_alive(self, wait: float = 0) -> None:
        self._reader.join(wait)
        if not self._reader.is_alive():
            error = ServerDown(
                self._death or f"the server exited with status {self._process.wait()}"
            )
            error.add_note("\n".join(self.log))
            raise error

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()

    def _read(self, lines: Iterable[str]) -> None:
        dying = False
        for line in untangled(lines):
            self.log.append(line.rstrip())
            if _LISTENING in line:
                self._listening = True
                self._settled.set()
            elif _PORT_TAKEN in line:  # Its generation thread would keep it from exiting.
                break
            elif any(notice in line for notice in _DEATH_NOTICES):
                dying = True
            elif dying and line.split(":")[0].isidentifier():  # The traceback's last line.
                self._death = f"the server's generation thread died of {line.strip()}"
                break
        if self._death:
            self.stop()
        self._settled.set()


def untangled(lines: Iterable[str]) -> Iterator[str]:
    """Python prints a thread's traceback in pieces, and a log record can land between two."""
    start = ""
    for line in lines:
        if record := _LOG_RECORD.search(line):
            start += line[: record.start()]
            yield line[record.start() :]
        else:
            yield start + line
            start = ""


def _launch(
    arguments: list[str], folder: Path, settings: ServerSettings, output: int
) -> subprocess.Popen[bytes] | Forked:
    variables = os.environ | settings.to_environment()
    variables |= {"HF_HUB_OFFLINE": "1", "PYTHONUNBUFFERED": "1", "NO_COLOR": "1"}
    if fork_server := os.environ.get(forking.VARIABLE):
        # A compiler that the server has started must finish its kernel, which others may load.
        return Forked(
            Path(fork_server),
            sys.executable,
            arguments,
            cwd=folder,
            env=variables,
            output=output,
            whole_group=False,
        )
    command = [sys.executable, "-m", *arguments]
    return subprocess.Popen(
        command, cwd=folder, env=variables, stdin=subprocess.DEVNULL, stdout=output, stderr=output
    )
