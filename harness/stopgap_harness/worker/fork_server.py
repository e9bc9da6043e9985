"""Imports the slow third-party packages once, then forks a new process for each request.

Nine tenths of `import mlx_lm` is transformers. Neither MLX, mlx-lm nor a patch is ever imported
here, so each child starts as clean of them as a new interpreter.
"""

import gc
import importlib
import json
import os
import runpy
import select
import signal
import socket
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

_PRELOADED = (
    "numpy",
    "jinja2",
    "pytest",
    "hypothesis.strategies",
    "pdb",
    "unittest",
    "xml.etree.ElementTree",
    "http.server",
    "transformers.models.llama.configuration_llama",
)
_HTTP_CLIENT = ("openai.resources.chat.chat", "openai.resources.completions")


def main() -> None:
    listener = socket.socket(fileno=int(sys.argv[1]))
    gc.disable()  # Imports leave little garbage, and searching for it takes a fifth of their time.
    _preload(_PRELOADED + _HTTP_CLIENT if "--with-client" in sys.argv else _PRELOADED)
    gc.freeze()  # Or each child's first collection would copy most of our memory.
    gc.enable()
    connection = _fork_for_next(listener)
    _, (output,), _, _ = socket.recv_fds(connection, 1, 1)
    request = json.loads(connection.makefile().readline())
    if child := os.fork():
        os.close(output)
        _look_after(child, connection, request["whole_group"])
    _become(request, connection, output)


def _preload(names: tuple[str, ...]) -> None:
    with suppress(Exception):  # The child that needs it will meet the same error, and report it.
        for name in names:
            importlib.import_module(name)
        transformers = importlib.import_module("transformers")
        _ = transformers.AutoTokenizer, transformers.PreTrainedTokenizerFast


def _fork_for_next(listener: socket.socket) -> socket.socket:
    """Returns only in a child, with its connection."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    # Standard input closes when the host ends, however it ends.
    while select.select([listener, sys.stdin], [], [])[0] == [listener]:
        connection, _ = listener.accept()
        if os.fork() == 0:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            listener.close()
            os.setsid()
            return connection
        connection.close()
    os._exit(0)


def _look_after(child: int, connection: socket.socket, whole_group: bool) -> NoReturn:
    """End the child when its requester hangs up, and tell the requester how it ended."""
    reaping = threading.Lock()

    def end() -> None:
        with suppress(ProcessLookupError):
            os.kill(child, signal.SIGKILL)
            if whole_group:
                os.killpg(child, signal.SIGKILL)

    def end_on_hang_up() -> None:
        with suppress(OSError):
            connection.recv(1)
        with reaping:
            end()

    threading.Thread(target=end_on_hang_up, daemon=True).start()
    os.waitid(os.P_PID, child, os.WEXITED | os.WNOWAIT)  # Until it is reaped, its id is ours.
    with reaping, suppress(OSError):
        end()
        connection.sendall(b"%d" % os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        os._exit(0)
    os._exit(0)


def _become(request: dict[str, Any], connection: socket.socket, output: int) -> None:
    """Turn into what `python -m MODULE` would be, with the request's folder and variables."""
    os.setsid()
    for source, standard in ((connection.fileno(), 0), (output, 1), (output, 2)):
        os.dup2(source, standard)
    connection.close()
    os.close(output)
    os.chdir(request["cwd"])
    if sys.platform == "linux":
        os.sched_setaffinity(0, request["cores"])
        with suppress(OSError):  # A real-time policy is not for everyone.
            os.sched_setscheduler(0, request["policy"], os.sched_param(0))
    ours = os.environ["PYTHONPATH"].split(os.pathsep)
    os.environ.clear()
    os.environ.update(request["env"])
    tempfile.tempdir = None
    sys.path[: 1 + len(ours)] = [request["cwd"], *request["env"]["PYTHONPATH"].split(os.pathsep)]
    _move_to(request["python"])
    if "mlx.core" in sys.modules:  # Some preloaded package started it, and it cannot be forked.
        os.execv(sys.executable, [sys.executable, "-m", *request["arguments"]])
    sys.argv = request["arguments"]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)


def _move_to(python: str) -> None:
    """Go over to another environment, which has the same versions of all that is imported."""
    ours, theirs = sys.prefix, str(Path(python).parents[1])
    sys.path[:] = [path.replace(ours + os.sep, theirs + os.sep, 1) for path in sys.path]
    sys.executable, sys.prefix, sys.exec_prefix = python, theirs, theirs


if __name__ == "__main__":
    main()
