"""A worker's part of a hunt: search one architecture, or run the scripts of its findings.

It sends these events:

{"ready": true}                          mlx-lm is imported
{"caches": [classes]}                    the model is built
{"unbuilt": text}                        or it is not
{"trial": name, "arguments": {...}}      the case that a crash or a hang would now be due to
{"finding": {...}, "detail": text}       a smallest case
{"unread": [keys]}                       of a real configuration
{"searched": name, "refusal": text, "error": text}
{"script": path, "shows": text}          how a script ended: "" if it saw no fault
{"peak_mb": n}, {"ended": text}          the memory that it took, or that it took too much
"""

import importlib
import os
import runpy
import threading
import time
import traceback
from dataclasses import asdict
from typing import Any

import mlx.core as mx

from stopgap_harness.wire.events import Events
from stopgap_harness.worker.memory import peak_megabytes

MOST_MEGABYTES = 2000


def perform(task: dict[str, Any], events: Events) -> None:
    if mx.default_device() == mx.cpu:
        mx.disable_compile()  # Each new kernel would take a run of g++.
        events.send(facts={"compile_enabled": False})
    importlib.import_module("mlx_lm")
    events.send(ready=True)
    threading.Thread(target=_end_if_too_large, args=[events], daemon=True).start()
    if task.get("no_spare_room"):
        importlib.import_module("mlx_lm.models.cache").ChunkedKVCache.step = 1
    for script in task.get("scripts", ()):
        events.send(script=script, shows=_run(script))
    if "arch" in task:
        _search(events, **task)
    events.send(peak_mb=peak_megabytes())


def _end_if_too_large(events: Events) -> None:
    while peak_megabytes() < MOST_MEGABYTES:
        time.sleep(0.1)
    events.send(ended=f"the worker took more than {MOST_MEGABYTES} MB")
    os._exit(1)


def _search(
    events: Events, arch: str, real: Any, trials: list[str], seed: int, examples: int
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
        return
    for trial in trials:

        def on_case(arguments: dict[str, Any], trial: str = trial) -> None:
            events.send(trial=trial, arguments=arguments)

        try:
            fitting = widened(arch, config) if trial == "quantized" else config
            search: Search | SpellingSearch = Search(arch, fitting, seed, trial, examples, on_case)
            if trial == "respelled":
                events.send(unread=unread_keys(arch, real, config) if real else [])
                search = SpellingSearch(arch, config, seed, real is not None, on_case)
            for case, detail in search.findings():
                events.send(finding=asdict(case), detail=detail)
        except Unfit as unfit:
            events.send(searched=trial, refusal=str(unfit))
        except Exception as error:
            events.send(searched=trial, error=_cause(error))
        else:
            events.send(searched=trial, refusal=search.refusal())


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
