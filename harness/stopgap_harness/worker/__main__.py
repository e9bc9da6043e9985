"""Runs the job in the current folder: choose the device, set up the arm, run pytest."""

import importlib
import os
import pkgutil
import platform
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from stopgap_harness.wire.events import Events
from stopgap_harness.wire.jobs import BENCHMARK_RESULTS, Job, Observing
from stopgap_harness.wire.replies import Errand
from stopgap_harness.wire.settings import ServerSettings
from stopgap_harness.worker import own_patches
from stopgap_harness.worker.attributes import Watch
from stopgap_harness.worker.cores import stay_on_one_core
from stopgap_harness.worker.device import use_device
from stopgap_harness.worker.guard import Guard
from stopgap_harness.worker.reach import Reach, nested_in
from stopgap_harness.worker.slots import Slot, code_of
from stopgap_harness.worker.switch import Switch

_NOTHING: dict[str, list[str]] = {"replaced": [], "added": [], "marks": []}
_importer = ThreadPoolExecutor(1)  # It stays alive, as MLX keeps state for each thread.


def main() -> None:
    _end_with_the_host()
    folder = Path.cwd()
    job, events = Job.read(folder), Events(folder)
    if job.on_one_core:
        stay_on_one_core()
    task = Observing.of(job.observing) if job.observing else None
    if job.setup.tools:
        sys.path.insert(0, job.setup.tools)  # Not on PYTHONPATH: a server must not get them.
    sys.path[:0] = job.pythonpath
    guard = Guard(job.setup)
    sys.dont_write_bytecode |= bool(job.tests or job.modules)  # The project's folder stays clean.
    switch, reach, watch = None, None, Watch() if job.patch and job.watch_changes else None
    of_one_object = [id for id in job.installers if job.calling.get(id, {}).get("takes")]
    if job.followed and not of_one_object:
        (installer,) = job.installers.values()
        switch = Switch(job.followed, job.arm == "off", installer, job.pythonpath)

    def install() -> None:
        _install_own(job, events, reach, of_one_object)
        if watch:
            importlib.import_module("mlx_lm.server")  # Some patches wait for an import.
            events.send(changes=_NOTHING if of_one_object else watch.changes())
        if switch:
            events.send(set_by=switch.set_by)
        if job.is_benchmark:  # The switch has done its work, and would slow one side.
            sys.settrace(None)
            threading.settrace(None)

    if ServerSettings.from_environment(os.environ).url is None:
        events.send(facts=_facts(job))
        guard.check_start()
        guard.watch = Watch() if job.arm == "stock" and job.watch_changes else None
        if task and task.imports_elsewhere:
            _importer.submit(importlib.import_module, "mlx_lm").result()
        events.send(starting=job.device)
        events.send(facts=use_device(job.device), starting=None)
        _set_up_arm(job, events)
        if task and task.traced:
            reach = Reach(task.traced, takes_all=bool(of_one_object) or not task.patched)
        if not job.tests:
            install()
    if job.hunt:
        from stopgap_harness.worker.hunt_tasks import perform

        perform(job.hunt, events)
    elif job.replies:
        from stopgap_harness.worker import replies

        replies.perform([Errand(**each) for each in job.replies], events)
    elif task:
        from stopgap_harness.worker.observing import observe

        for state in (Slot(name).read() for name in task.patched):
            if reach and state:
                reach.add(code_of(state.value))
        observe(events, task)
        events.send(reached=reach.so_far() if reach else {})
    elif job.tests:
        from stopgap_harness.worker.own_tests import run_tests

        run_tests(events, switch, install, **job.tests)
    elif job.scenario_files or job.is_benchmark:
        _run_scenarios(job, events, folder, guard)
    own_patches.try_imports(job.modules, events)
    events.send(done=True)


def _install_own(job: Job, events: Events, reach: Reach | None, of_one_object: list[str]) -> None:
    for id, path in job.installers.items():
        with own_patches.telling(id, events):
            if job.installs_first or (job.arm == "off" and id in of_one_object):
                around = reach.installing if reach else nullcontext
                own_patches.install(path, **job.calling.get(id, {}), around=around)
        if reach and id in of_one_object:
            reach.add(nested_in(pkgutil.resolve_name(path).__code__))


def _end_with_the_host() -> None:
    """A host that is killed cannot clean up, but its end of our standard input closes."""
    host = os.dup(0)

    def wait() -> None:
        os.read(host, 1)
        os.killpg(os.getpid(), signal.SIGKILL)

    threading.Thread(target=wait, daemon=True).start()


def _facts(job: Job) -> dict[str, object]:
    versions = {}
    for package in set(job.packages) - {"mlx-lm", "mlx", "transformers"}:
        with suppress(PackageNotFoundError):
            versions[package] = version(package)
    return {
        "versions": versions,
        "mlx": version("mlx"),
        "transformers": version("transformers"),
        "python": platform.python_version(),
        "compile_enabled": "MLX_DISABLE_COMPILE" not in os.environ,
    }


def _set_up_arm(job: Job, events: Events) -> None:
    """Apply our patches, and set the variable by which this process's servers patch themselves."""
    has_ours = job.among_ours or (job.arm != "stock" and job.patch not in job.installers)
    calling = [job.calling.get(id, {}) for id in job.installers]
    is_switched_off = job.arm == "off" and not any(each.get("takes") for each in calling)
    own = (
        [*job.installers.values()],
        calling,
        job.pythonpath,
        job.followed if is_switched_off else (),
    )
    settings = ServerSettings(None, None, has_ours, job.device, *own)
    os.environ |= settings.to_environment()
    # Ours first, or a probe could miss a fault that the project's patch hides.
    if has_ours:  # The stock arm does not even import them.
        _apply_ours(job, events)


def _apply_ours(job: Job, events: Events) -> None:
    import mlx_stopgap
    from mlx_stopgap._core.runtime import gates_on

    if job.patch is None:
        mlx_stopgap.apply()
        events.send(facts={"gates_on": gates_on()})
        return
    ours = [decision.id for decision in mlx_stopgap.status()]
    if job.patch in ours:
        others = [] if job.among_ours else [id for id in ours if id != job.patch]
        forced, disabled = ([job.patch], others) if job.arm == "forced" else ([], [job.patch])
        os.environ |= {
            "MLX_STOPGAP_FORCE": ",".join(forced),
            "MLX_STOPGAP_DISABLE": ",".join(disabled),
        }
    if job.watch_changes or not job.http_only:  # Otherwise it need not import mlx-lm at all.
        mlx_stopgap.apply()


def _run_scenarios(job: Job, events: Events, folder: Path, guard: Guard) -> None:
    import pytest

    from stopgap_harness.kit import plugin
    from stopgap_harness.worker.reporter import FailureReporter, Reporter

    # Our own empty configuration: a user's could deselect scenarios without a word.
    (folder / "pytest.ini").write_text("[pytest]\n")
    files = dict.fromkeys(job.scenario_files.values())
    options = [
        *("-c", "pytest.ini", "--rootdir", str(folder.parent), "--noconftest"),
        *("-p", "no:cacheprovider", "--capture=no", "--assert=plain", "--tb=short"),
        *("--continue-on-collection-errors", "--no-header", "--no-summary", "-qq"),
    ]
    if job.is_benchmark:
        benchmarks = Path(__file__).with_name("benchmarks.py")
        options += ["-p", "pytest_benchmark.plugin", f"--benchmark-json={BENCHMARK_RESULTS}"]
        pytest.main([*options, str(benchmarks)], plugins=[plugin, FailureReporter(events)])
    else:
        pytest.main(
            [*options, *files], plugins=[plugin, Reporter(job, events, folder, guard.objection)]
        )


if __name__ == "__main__":
    main()
