"""Runs the job in the current folder: set up the side, and hand over to its kind of work."""

import os
import pkgutil
import signal
import threading
from pathlib import Path

from stopgap_harness.wire.events import Events
from stopgap_harness.wire.jobs import Job, Kind
from stopgap_harness.worker.cores import stay_on_one_core
from stopgap_harness.worker.session import Session

# Each takes a `Session`. They are imported once the side is set up, since most import mlx-lm.
_KINDS: dict[Kind, str] = {
    "scenarios": "reporter:run_scenarios",
    "benchmark": "reporter:run_benchmarks",
    "inputs": "observing:observe",
    "tests": "own_tests:run_tests",
    "imports": "own_tests:try_imports",
    "hunt": "hunt_tasks:search",
    "scripts": "hunt_tasks:run_scripts",
    "serving": "served.driving:serve",
    "served models": "served.models:write_models",
    "replies": "replies:read_all",
}


def main() -> None:
    _end_with_the_host()
    job, events = Job.read(Path.cwd()), Events(Path.cwd())
    if job.work.on_one_core:
        stay_on_one_core()
    session = Session(job, events)
    session.set_up()
    if job.work.kind != "nothing":
        pkgutil.resolve_name(f"stopgap_harness.worker.{_KINDS[job.work.kind]}")(session)
    if session.reach:
        session.reach.look_at_the_names()
    events.send(done=True)


def _end_with_the_host() -> None:
    """A host that is killed cannot clean up, but its end of our standard input closes."""
    host = os.dup(0)

    def wait() -> None:
        os.read(host, 1)
        os.killpg(os.getpid(), signal.SIGKILL)

    threading.Thread(target=wait, daemon=True).start()


if __name__ == "__main__":
    main()
