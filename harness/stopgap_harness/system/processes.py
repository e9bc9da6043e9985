"""Child processes that never outlive the block that started them."""

import os
import signal
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from stopgap_harness.system.credentials import harmless_variables


@contextmanager
def spawn(
    command: Sequence[str | Path],
    *,
    cwd: Path,
    stdout: IO[bytes] | int,
    stderr: int = subprocess.STDOUT,
    env: Mapping[str, str] | None = None,
    pass_fds: Sequence[int] = (),
) -> Iterator[subprocess.Popen[bytes]]:
    """Start a process in a group of its own, and end the whole group on the way out.

    Unless it is given others, it gets only the harmless variables.
    """
    with subprocess.Popen(
        command,
        cwd=cwd,
        env=harmless_variables() if env is None else env,
        stdin=subprocess.PIPE,
        stdout=stdout,
        stderr=stderr,
        start_new_session=True,
        pass_fds=pass_fds,
    ) as process:
        try:
            yield process
        finally:
            # macOS answers PermissionError for a group of processes that have all ended.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def capture(
    command: Sequence[str | Path], *, cwd: Path, env: Mapping[str, str] | None = None
) -> subprocess.CompletedProcess[str]:
    """Run a process to its end and return what it printed."""
    with spawn(command, cwd=cwd, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        stdout, stderr = (output.decode(errors="replace") for output in child.communicate())
    return subprocess.CompletedProcess(command, child.returncode, stdout, stderr)
