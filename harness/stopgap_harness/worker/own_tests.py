"""Runs a project's own tests as its owner does: in its folder, with its conftest and settings.

A result has an `outcome` and a `detail`, with `patched`, `ran`, and the names `reached`. A failure
has its `place`. For a file that does not load, it sends {"uncollected": id, "why": text}.
"""

import importlib
import os
from collections.abc import Generator, Sequence
from typing import Any

import pytest

from stopgap_harness.wire.sources import is_within
from stopgap_harness.worker.own_patches import cause_of
from stopgap_harness.worker.project_files import place_of
from stopgap_harness.worker.served.tracing import Tracer, count_tokens
from stopgap_harness.worker.session import Session


def try_imports(session: Session) -> None:
    for module in session.cases or ():
        session.events.begin([module])
        try:
            importlib.import_module(module)
        except (Exception, SystemExit) as error:
            failure = {"detail": cause_of(error), "place": place_of(error, session.job.pythonpath)}
            session.events.finish(module, {"outcome": "failed"} | failure)
        else:
            session.events.finish(module, {"outcome": "passed"})


def run_tests(session: Session) -> None:
    """Patches are installed once the conftest files are loaded, which may stub what they import."""
    root, paths = session.task["root"], session.task["paths"]
    if (lines := session.task.get("watched_lines")) is not None:
        count_tokens(session.events)
        Tracer([root, *session.job.pythonpath], lines, session.events)
    os.chdir(root)
    del os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"]
    # One missing file would keep pytest from running the others. It shows as not collected.
    present = [path for path in paths if os.path.exists(path.partition("::")[0])]  # noqa: PTH110
    files = dict.fromkeys(path.partition("::")[0] for path in present)
    options = ["--continue-on-collection-errors", "--maxfail=0", f"--rootdir={root}"]
    options += ["-o", f"cache_dir={os.environ['TMPDIR']}/cache"]
    if files:
        pytest.main([*options, *files], plugins=[_Plugin(session, present)])


class _Plugin:
    def __init__(self, session: Session, paths: Sequence[str]) -> None:
        self._events, self._switch, self._install = session.events, session.switch, session.install
        self._paths, self._only = paths, [] if session.task.get("runs_none") else session.cases
        self._fate: dict[str, Any] = {}
        self._folders = [session.task["root"], *session.job.pythonpath]

    @pytest.hookimpl(wrapper=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, object, object]:
        vars(config.option).update(numprocesses=0, dist="no")  # Other processes have no switch.
        # That plugin is ours, and would leave a folder in the project.
        config.option.benchmark_storage = os.environ["TMPDIR"]
        return (yield)

    def pytest_sessionstart(self) -> None:
        self._resume()
        self._install()

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self._events.send(uncollected=report.nodeid, why=_cause(report))

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        items[:] = [
            item
            for item in items
            if any(is_within(item.nodeid, path) for path in self._paths)
            and (self._only is None or item.nodeid in self._only)
        ]
        self._events.send(cases=[item.nodeid for item in items])

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        self._events.begin([item.nodeid])
        self._fate = {"outcome": "passed"}
        self._resume()
        finished = yield
        reached = sorted(self._switch.reached) if self._switch else []
        if self._switch:
            self._fate["ran"] = self._switch.has_run_the_code(self._fate.get("detail", ""))
        self._events.finish(item.nodeid, self._fate | {"reached": reached})
        return finished

    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> None:
        if call.excinfo:
            self._fate.setdefault("place", place_of(call.excinfo.value, self._folders))

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        is_unexpected_pass = report.longreprtext.startswith("[XPASS")
        if not (report.passed or is_unexpected_pass) and self._fate["outcome"] == "passed":
            is_skipped = report.skipped and not hasattr(report, "wasxfail")
            self._fate |= {
                "outcome": "skipped" if is_skipped else "failed",
                "detail": _cause(report),
            }
        if self._switch and report.when != "teardown":
            self._fate["patched"] = self._fate.get("patched") or self._switch.is_patched
            if self._switch.has_leaked:
                self._fate |= {"outcome": "error", "detail": "the patch could not be kept off"}

    def _resume(self) -> None:
        if self._switch:
            self._switch.resume()
            self._switch.forget_what_ran()


def _cause(report: pytest.TestReport | pytest.CollectReport) -> str:
    if isinstance(report.longrepr, tuple):
        return str(report.longrepr[2])
    errors = [line[1:].strip() for line in report.longreprtext.splitlines() if line[:2] == "E "]
    crash = getattr(getattr(report.longrepr, "reprcrash", None), "message", None)
    return (crash or "\n".join(errors[-1:]) or report.longreprtext).partition("\n")[0][:300]
