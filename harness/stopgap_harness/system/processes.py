"""Child processes that never outlive the block that started them."""

import asyncio
import os
import signal
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from pathlib import Path
from typing import IO, TypeVar

from stopgap_harness.system.credentials import harmless_variables

Value = TypeVar("Value")

# Within `in_thread`, the processes that its work has running.
_RUNNING = ContextVar[set[int]]("running")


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
        (running := _RUNNING.get(set())).add(process.pid)
        try:
            yield process
        finally:
            running.remove(process.pid)
            _end_group(process.pid)
            process.wait()


def _end_group(leader: int) -> None:
    # macOS answers PermissionError for a group of processes that have all ended.
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL)


async def in_thread(work: Callable[[], Value]) -> Value:
    """Ctrl-C does not reach a thread, so this ends the processes that the work waits for."""
    context, running = copy_context(), set[int]()
    context.run(_RUNNING.set, running)
    result = asyncio.get_running_loop().run_in_executor(None, context.run, work)
    try:
        return await asyncio.shield(result)
    finally:
        while not result.done():
            for leader in running.copy():
                _end_group(leader)
            await asyncio.wait([result], timeout=0.05)


def capture(
    command: Sequence[str | Path], *, cwd: Path, env: Mapping[str, str] | None = None
) -> subprocess.CompletedProcess[str]:
    """Run a process to its end and return what it printed."""
    with spawn(command, cwd=cwd, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        stdout, stderr = (output.decode(errors="replace") for output in child.communicate())
    return subprocess.CompletedProcess(command, child.returncode, stdout, stderr)
