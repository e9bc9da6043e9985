"""The pytest plugin that turns each scenario's fate into one result event."""

import time
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any

import pytest

from stopgap_harness.kit.checks import ControlFailed, NotApplicable, Record, Violation, tally
from stopgap_harness.kit.plugin import RECORD
from stopgap_harness.wire.events import Events, log_file
from stopgap_harness.wire.jobs import Job
from stopgap_harness.worker.memory import peak_megabytes


class Reporter:
    def __init__(
        self,
        job: Job,
        events: Events,
        folder: Path,
        objection: Callable[[], str | None] = lambda: None,
    ) -> None:
        self._objection = objection
        self._files = job.scenario_files
        self._events = events
        self._log = log_file(folder)
        self._fate: dict[str, str] = {}

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        ids = [id for id, file in self._files.items() if Path(file) == collector.path]
        if ids:
            self._put_at_stake(ids)
        report = yield
        if not report.passed:
            cause = str(report.longrepr).strip().splitlines()[-1].removeprefix("E").strip()
            for id in ids:
                self._send(id, _error(f"its file does not load: {cause}", str(report.longrepr)))
        return report

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        ids = [_scenario_id(item) for item in items]
        for id in self._files:
            if ids.count(id) > 1:
                self._send(id, _error("a scenario is one test: loop over its cases inside it"))
        items[:] = [
            item
            for item, id in zip(items, ids, strict=True)
            if id in self._files and ids.count(id) == 1
        ]

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        self._put_at_stake([_scenario_id(item)])
        tally.expectations = 0
        self._fate = _error("it ended without calling expect()")
        began = time.monotonic()
        finished = yield
        seconds = round(time.monotonic() - began, 3)
        metrics = item.stash.get(RECORD, Record()).metrics | {"worker_peak_mb": peak_megabytes()}
        if objection := self._objection():
            self._fate = _error(objection)
        self._send(_scenario_id(item), self._fate, metrics=metrics, seconds=seconds)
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

    def _put_at_stake(self, ids: list[str]) -> None:
        self._events.send(at_stake=ids, log_at=self._log.stat().st_size)

    def _send(self, id: str, fate: dict[str, str], **measured: Any) -> None:
        self._events.send(result={"scenario": id, **fate, **measured})


class FailureReporter:
    """For benchmarks, whose results pytest-benchmark writes itself."""

    def __init__(self, events: Events) -> None:
        self._events = events

    def pytest_exception_interact(self, call: pytest.CallInfo[object]) -> None:
        self._events.send(failure=call.excinfo.exconly() if call.excinfo else "it failed")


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
