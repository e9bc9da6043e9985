"""A worker's part of a hunt: search one architecture, or run the scripts of its findings.

A trial's result may have a `refusal` or an `error`. A script's is what it `shows`: "" for no fault.
It sends these further events:

{"caches": [classes]}                    the model is built
{"unbuilt": text}, {"exited": true}      or it is not
{"trial": name, "arguments": {...}}      the arguments that a crash or a hang would now be due to
{"finding": {...}, "detail": text}       a smallest case
{"unread": [keys]}                       of a real configuration
{"peak_mb": n}, {"ended": text}          the memory that it took, or that it took too much
"""

import importlib
import os
import runpy
import threading
import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

import mlx.core as mx

from stopgap_harness.wire.events import Events
from stopgap_harness.worker.memory import peak_megabytes
from stopgap_harness.worker.session import Session

MOST_MEGABYTES = 2000


def search(session: Session) -> None:
    with _within_bounds(session):
        _search(session.events, trials=session.cases or (), **session.task)


def run_scripts(session: Session) -> None:
    with _within_bounds(session):
        if session.task["no_spare_room"]:
            importlib.import_module("mlx_lm.models.cache").ChunkedKVCache.step = 1
        for script in session.cases or ():
            session.events.begin([script])
            session.events.finish(script, {"shows": _run(script)})


@contextmanager
def _within_bounds(session: Session) -> Iterator[None]:
    events = session.events
    if mx.default_device() == mx.cpu:
        mx.disable_compile()  # Each new kernel would take a run of g++.
        events.send(facts={"compile_enabled": False})
    importlib.import_module("mlx_lm")
    events.begin([])  # From here on, the time-out is that of a case.
    threading.Thread(target=_end_if_too_large, args=[events], daemon=True).start()
    yield
    events.send(peak_mb=peak_megabytes())


def _end_if_too_large(events: Events) -> None:
    while peak_megabytes() < MOST_MEGABYTES:
        time.sleep(0.1)
    events.send(ended=f"the worker took more than {MOST_MEGABYTES} MB")
    os._exit(1)


def _search(
    events: Events, arch: str, real: Any, trials: Sequence[str], seed: int, examples: int
) -> None:
    from stopgap_harness.kit.models.config_widths import widened
    from stopgap_harness.kit.models.small import Unfit, cache_kinds, small_config
    from stopgap_harness.kit.models.weights import build
    from stopgap_harness.kit.trials.unread_keys import unread_keys
    from stopgap_harness.worker.hunt_search import Search, SpellingSearch

    try:
        config = small_config(arch, real)
        events.send(caches=cache_kinds(build(arch, config)))
    except (Exception, SystemExit) as error:  # A model's module may exit when it is imported.
        events.send(unbuilt=str(error) if isinstance(error, Unfit) else _cause(error))
        if isinstance(error, SystemExit):
            events.send(exited=True)  # What it printed says why.
        return
    for trial in trials:

        def on_case(arguments: dict[str, Any], trial: str = trial) -> None:
            events.send(trial=trial, arguments=arguments)

        events.begin([trial])
        try:
            fitting = widened(arch, config) if trial == "quantized" else config
            search: Search | SpellingSearch = Search(arch, fitting, seed, trial, examples, on_case)
            if trial == "respelled":
                events.send(unread=unread_keys(arch, real, config) if real else [])
                search = SpellingSearch(arch, config, seed, real is not None, on_case)
            for case, detail in search.findings():
                events.send(finding=asdict(case), detail=detail)
        except Unfit as unfit:
            events.finish(trial, {"refusal": str(unfit)})
        except Exception as error:
            events.finish(trial, {"error": _cause(error)})
        else:
            events.finish(trial, {"refusal": search.refusal()})


def _cause(error: BaseException) -> str:
    last = traceback.extract_tb(error.__traceback__)[-1]
    place = f"{last.filename.rpartition('/')[2]}:{last.lineno}"
    return f"{type(error).__name__} at {place}: {error}"


def _run(script: str) -> str:
    try:
        runpy.run_path(script, run_name="__main__")
    except SystemExit:
        return "differs"
    except Exception as error:
        return type(error).__name__
    return ""
