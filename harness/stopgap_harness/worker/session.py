"""Sets a worker up as its side: the device, our patches, and a project's."""

import importlib
import os
import platform
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version

from stopgap_harness.wire.events import Events
from stopgap_harness.wire.jobs import Job
from stopgap_harness.wire.observations import Drawn
from stopgap_harness.wire.settings import ServerSettings
from stopgap_harness.wire.steps import Following
from stopgap_harness.worker import own_patches
from stopgap_harness.worker.attributes import Watch
from stopgap_harness.worker.device import use_device
from stopgap_harness.worker.guard import Guard
from stopgap_harness.worker.project_files import write_no_bytecode_in
from stopgap_harness.worker.reach import Reach
from stopgap_harness.worker.read_only import keep_modules_unedited
from stopgap_harness.worker.switch import Switch

_NOTHING: dict[str, list[str]] = {"replaced": [], "added": [], "marks": []}
_importer = ThreadPoolExecutor(1)  # It stays alive, as MLX keeps state for each thread.


class Session:
    def __init__(self, job: Job, events: Events) -> None:
        self.job, self.events, self.task, self.cases = job, events, job.work.task, job.cases
        if job.setup.tools:
            sys.path.insert(0, job.setup.tools)  # Not on PYTHONPATH: a server must not get them.
        sys.path[:0] = job.pythonpath
        write_no_bytecode_in(job.pythonpath)
        if job.sees_the_project:
            keep_modules_unedited(events, job.setup.source)
        # pytest writes its own, for a project's tests and scenarios.
        sys.dont_write_bytecode |= job.work.has_own_code and job.work.kind != "imports"
        self.guard = Guard(job.setup)
        following = job.work.kind != "serving" and job.work.following
        self.reach = Reach(Following(**following), events) if following else None
        self.switch: Switch | None = None
        self._watch = Watch() if job.patch and job.work.watch_changes else None
        self._of_one_object = [id for id in job.installers if job.calling.get(id, {}).get("takes")]
        if job.followed and not self._of_one_object:
            (installer,) = job.installers.values()
            self.switch = Switch(job.followed, job.arm == "off", installer, job.pythonpath)
        first = Drawn.of_case(job.cases[0]) if job.work.kind == "inputs" and job.cases else None
        self.imports_elsewhere = bool(first and first.needs_import_elsewhere)

    def set_up(self) -> None:
        job, events = self.job, self.events
        if ServerSettings.from_environment(os.environ).url:
            return
        events.send(facts=_facts(job))
        self.guard.check_start()
        self.guard.watch = Watch() if job.arm == "stock" and job.work.watch_changes else None
        if self.imports_elsewhere:
            _importer.submit(importlib.import_module, "mlx_lm").result()
        events.send(starting=job.device)
        events.send(facts=use_device(job.device), starting=None)
        self._set_up_arm()
        if job.work.kind != "tests":  # Those have their conftest loaded first.
            self.install()

    def install(self) -> None:
        """The project's own patches."""
        job = self.job
        for id, path in job.installers.items():
            with own_patches.telling(id, self.events):
                if job.work.installs_first or (job.arm == "off" and id in self._of_one_object):
                    own_patches.install(path, **job.calling.get(id, {}), reach=self.reach)
        if self._watch:
            importlib.import_module("mlx_lm.server")  # Some patches wait for an import.
            self.events.send(changes=_NOTHING if self._of_one_object else self._watch.changes())
        if self.switch:
            self.events.send(set_by=self.switch.set_by)

    def _set_up_arm(self) -> None:
        """Apply our patches, and set the variable by which our servers patch themselves."""
        job = self.job
        has_ours = job.among_ours or (job.arm != "stock" and job.patch not in job.installers)
        os.environ |= ServerSettings(
            patched=has_ours,
            device=job.device,
            installers=[*job.installers.values()],
            calling=[job.calling.get(id, {}) for id in job.installers],
            pythonpath=job.pythonpath,
            kept_off=job.followed if job.arm == "off" and not self._of_one_object else (),
            following=job.work.following,
        ).to_environment()
        # Ours first, or a probe could miss a fault that the project's patch hides.
        if has_ours:  # The stock arm does not even import them.
            _apply_ours(job, self.events)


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
    if job.work.watch_changes or not job.work.http_only:  # Otherwise it need not import mlx-lm.
        try:
            mlx_stopgap.apply()
        except mlx_stopgap.PatchError:
            events.send(does_not_fit=True)
            raise
