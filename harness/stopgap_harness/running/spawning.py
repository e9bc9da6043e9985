"""Starts a worker's process: forked where that is safe, and otherwise as a new interpreter."""

import re
import socket
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from stopgap_harness.running.workspace import Workspace
from stopgap_harness.system.machine import platform_name
from stopgap_harness.system.processes import spawn
from stopgap_harness.targets.environments import Testable
from stopgap_harness.targets.installed import was_edited
from stopgap_harness.wire import forking
from stopgap_harness.wire.events import log_file
from stopgap_harness.wire.forking import Forked, address_of

_WORKER = "stopgap_harness.worker"
_OF_MLX = "mlx(-lm|-cpu|-metal)?=="


@dataclass
class Spawner:
    workspace: Workspace
    cleanup: ExitStack
    may_fork: bool
    needs_http_client: bool
    _fork_servers: dict[object, Path] = field(default_factory=dict)

    @contextmanager
    def process(
        self, target: Testable, folder: Path, variables: dict[str, str]
    ) -> Iterator[subprocess.Popen[bytes] | Forked]:
        # macOS's system libraries do not survive a fork.
        can_fork = platform_name().startswith("linux") and target.setup().has_our_mlx
        with log_file(folder).open("wb") as log:
            if not (self.may_fork and can_fork):
                command = [str(target.python), "-m", _WORKER]
                with spawn(command, cwd=folder, env=variables, stdout=log) as process:
                    yield process
                return
            server = self._fork_server(target.python)
            child = Forked(
                server,
                str(target.python),
                [_WORKER],
                cwd=folder,
                env=variables | {forking.VARIABLE: str(server)},
                output=log.fileno(),
                whole_group=True,
            )
            try:
                yield child
            finally:
                child.kill()
                child.wait()

    def _fork_server(self, python: Path) -> Path:
        """Its socket."""
        if (kind := kind_of(python)) not in self._fork_servers:
            folder = self.workspace.new_worker_folder()
            self._fork_servers[kind] = folder / "socket"
            with listening_at(folder / "socket") as listener:
                options = ["--with-client"] if self.needs_http_client else []
                server = spawn(
                    [python, "-m", f"{_WORKER}.fork_server", str(listener), *options],
                    cwd=folder,
                    env=self.workspace.variables(folder),
                    stdout=subprocess.DEVNULL,
                    pass_fds=[listener],
                )
                self.cleanup.enter_context(server)
        return self._fork_servers[kind]


def kind_of(python: Path) -> tuple[object, ...]:
    """One fork server serves all our environments that differ only in mlx and mlx-lm."""
    if was_edited(python.parents[1]):
        return (python,)
    lock = (python.parents[1] / "requirements.txt").read_text().splitlines()
    return python.resolve(), *(line for line in lock if not re.match(_OF_MLX, line))


@contextmanager
def listening_at(path: Path) -> Iterator[int]:
    with socket.socket(socket.AF_UNIX) as listener, address_of(path) as address:
        listener.bind(address)
        listener.listen()
        yield listener.fileno()
