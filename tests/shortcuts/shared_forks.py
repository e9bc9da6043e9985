"""The `stopgap` command, with fork servers that outlast it.

Most tests would otherwise spend most of their time on importing transformers. SHARED_FORKS names
a folder with a named pipe, `lifeline`. The servers end once nobody has that open for writing.
"""

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

from filelock import FileLock

import stopgap_harness
from stopgap_harness import cli
from stopgap_harness.running.spawning import Spawner, kind_of, listening_at


def shared_fork_server(spawner, python):
    home = Path(os.environ["SHARED_FORKS"])
    folder = home / hashlib.sha256(repr(kind_of(python)).encode()).hexdigest()[:16]
    with FileLock(home / "lock"):
        if not folder.exists():
            folder.mkdir()
            start(python, folder, spawner.workspace.variables(folder))
    return folder / "socket"


def start(python, folder, variables):
    # As a script, so that it imports nothing of ours: each test may have its own copy of that.
    script = shutil.copy(Path(stopgap_harness.__path__[0], "worker/fork_server.py"), folder)
    with listening_at(folder / "socket") as listener, (folder / "../lifeline").open() as lifeline:
        subprocess.Popen(
            [python, script, str(listener), "--with-client"],
            cwd=folder,
            env=variables | {"PYTHONPATH": str(folder)},
            stdin=lifeline,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
            pass_fds=[listener],
        )


if __name__ == "__main__":
    if os.environ.get("SHARED_FORKS"):
        Spawner._fork_server = shared_fork_server
    sys.exit(cli.main())
