"""Runs scenarios under pytest, and turns each one's fate into one result. Benchmarks too.

A benchmark that fails sends {"failure": text}.
"""

import platform
import sys
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from stopgap_harness.kit import plugin
from stopgap_harness.kit.checks import ControlFailed, NotApplicable, Record, Violation, tally
from stopgap_harness.kit.plugin import RECORD
from stopgap_harness.wire.events import Events
from stopgap_harness.wire.jobs import BENCHMARK_RESULTS
from stopgap_harness.worker.memory import peak_megabytes
from stopgap_harness.worker.session import Session

# Of a parametrised scenario's cases, the first with the earliest of these outcomes speaks for all.
_WORST_FIRST = ["error", "violated", "holds", "not_applicable"]


def run_scenarios(session: Session) -> None:
    files = {id: session.task[id] for id in session.cases or ()}
    _run_pytest([*dict.fromkeys(files.values())], Reporter(files, session))


def run_benchmarks(session: Session) -> None:
    sys.settrace(None)  # The switch has done its work, and would slow one side.
    threading.settrace(None)
    options = ["-p", "pytest_benchmark.plugin", f"--benchmark-json={BENCHMARK_RESULTS}"]
    benchmarks = Path(__file__).with_name("benchmarks.py")
    _run_pytest([*options, str(benchmarks)], FailureReporter(session.events))


def _run_pytest(arguments: list[str], reporter: object) -> None:
    # Our own empty configuration: a user's could deselect scenarios without a word.
    Path("pytest.ini").write_text("[pytest]\n")
    options = [
        *("-c", "pytest.ini", "--rootdir", str(Path.cwd().parent), "--noconftest"),
        *("-p", "no:cacheprovider", "--capture=no", "--assert=plain", "--tb=short"),
        *("--continue-on-collection-errors", "--no-header", "--no-summary", "-qq"),
    ]
    pytest.main([*options, *arguments], plugins=[plugin, reporter])


class Reporter:
    def __init__(self, files: dict[str, str], session: Session) -> None:
        self._files, self._events, self._objection = files, session.events, session.guard.objection
        self._fate: dict[str, str] = {}
        self._counts: Counter[str] = Counter()
        self._cases: defaultdict[str, list[dict[str, Any]]] = defaultdict(list)

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        ids = [id for id, file in self._files.items() if Path(file) == collector.path]
        if ids:
            self._events.begin(ids)
        report = yield
        if not report.passed:
            cause = str(report.longrepr).strip().splitlines()[-1].removeprefix("E").strip()
            for id in ids:
                self._events.finish(
                    id, _error(f"its file does not load: {cause}", str(report.longrepr))
                )
        return report

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        items[:] = [item for item in items if _scenario_id(item) in self._files]
        self._counts.update(map(_scenario_id, items))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        self._events.begin([_scenario_id(item)])
        tally.expectations = 0
        self._fate = _error("it ended without calling expect()")
        began = time.monotonic()
        finished = yield
        seconds = round(time.monotonic() - began, 3)
        metrics = item.stash.get(RECORD, Record()).metrics | {"worker_peak_mb": peak_megabytes()}
        if objection := self._objection():
            self._fate = _error(objection)
        if hasattr(item, "callspec") and "detail" in self._fate:
            self._fate["detail"] = f"[{item.callspec.id}] {self._fate['detail']}"
        cases = self._cases[id := _scenario_id(item)]
        cases.append({**self._fate, "metrics": metrics, "seconds": seconds})
        if len(cases) == self._counts[id]:
            worst = min(cases, key=lambda case: _WORST_FIRST.index(case["outcome"]))
            self._events.finish(
                id, worst | {"seconds": round(sum(case["seconds"] for case in cases), 3)}
            )
        return finished

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if call.excinfo is not None:
            self._fate = _fate_of(call.excinfo.value, call.when, report.longreprtext)
        elif call.when == "call" and tally.expectations:
            self._fate = {"outcome": "holds"}
        return report


class FailureReporter:
    """For benchmarks, whose results pytest-benchmark writes itself."""

    def __init__(self, events: Events) -> None:
        self._events = events

    def pytest_exception_interact(self, call: pytest.CallInfo[object]) -> None:
        self._events.send(failure=call.excinfo.exconly() if call.excinfo else "it failed")

    @pytest.hookimpl(tryfirst=True)
    def pytest_benchmark_generate_machine_info(self) -> dict[str, str]:
        """Its own takes over a second in each process, and our report describes the machine."""
        return {"system": platform.system(), "machine": platform.machine()}


def _fate_of(error: BaseException, phase: str, traceback: str) -> dict[str, str]:
    if isinstance(error, Violation) and phase == "call":
        return {"outcome": "violated", "detail": str(error)}
    if isinstance(error, NotApplicable):
        return {"outcome": "not_applicable", "detail": str(error)}
    kind = "control failed" if isinstance(error, ControlFailed) else type(error).__name__
    return _error(f"{kind}: {error}", traceback)


def _error(detail: str, log: str = "") -> dict[str, str]:
    return {"outcome": "error", "detail": detail, "log": log}


def _scenario_id(item: pytest.Item) -> str:
    mark = item.get_closest_marker("scenario")
    return str(mark.args[0]) if mark else ""
