"""A worker's part of a comparison: it runs inputs, after drawing them if it gets none."""

import gc
import importlib.util
import json
import sys
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path
from types import ModuleType

from stopgap_harness.kit.workloads import drawing
from stopgap_harness.kit.workloads.named import Inputs, named_in
from stopgap_harness.kit.workloads.workload import workload
from stopgap_harness.wire.events import Events
from stopgap_harness.wire.jobs import Observing, Search
from stopgap_harness.wire.observations import Drawn, Input, Observation

_CHEAP_FACTOR = 10


def observe(events: Events, task: Observing) -> None:
    named = [each for file in task.files for each in named_in(_imported(Path(file)))]
    if task.searches:
        inputs = [each for search in task.searches for each in _drawn(search, named, task)]
    elif task.to_simplify:
        whole = task.to_simplify
        steps = drawing.simpler(workload(whole.workload), whole.input)
        inputs = [replace(whole, input=input) for input in steps]
    else:
        inputs = list(task.inputs)
    if not task.inputs:
        inputs.sort(key=lambda each: each.needs_import_elsewhere)
    events.send(inputs=[*map(asdict, inputs)])
    gc.freeze()  # A server collects garbage at each load, which would walk all of transformers.
    for each in inputs:
        if each.needs_import_elsewhere != task.imports_elsewhere:
            return
        events.send(observation=asdict(_observation(each)))


def _imported(file: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(f"scenarios_in_{file.stem}", file)
    if not (spec and spec.loader):
        raise ImportError(f"{file} is no Python file")
    sys.path.append(str(file.parent))  # As under pytest, it can import its neighbours.
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _drawn(search: Search, named: list[tuple[str, Inputs]], task: Observing) -> Iterator[Drawn]:
    starts = [inputs for id, inputs in named if id in search.scenarios]
    starts += [Inputs(each.workload, "", (each.input,)) for each in search.starts]
    seen = set()
    for start in starts:
        chosen, share = workload(start.workload), -(-task.examples // len(starts))
        for input in _around(start, share, search.takes_every_step, task.seed):
            input = json.loads(json.dumps(drawing.without_defaults(chosen, input)))
            if (key := json.dumps([start.workload, input], sort_keys=True)) not in seen:
                seen.add(key)
                yield Drawn(start.workload, input, search.patch, start.rule)


def _around(start: Inputs, examples: int, takes_every_step: bool, seed: int) -> Iterator[Input]:
    chosen = workload(start.workload)
    yield from start.inputs
    if takes_every_step or chosen.is_cheap:
        yield from (step for input in start.inputs for step in drawing.single_steps(chosen, input))
    count = examples * (_CHEAP_FACTOR if chosen.is_cheap else 1)
    # Hypothesis begins with the simplest example, which is a named input.
    yield from drawing.examples_of(
        drawing.around(chosen, start.inputs), count + 1, f"{seed} {start}"
    )


def _observation(drawn: Drawn) -> Observation:
    try:
        observation = workload(drawn.workload).observe(drawn.input)
        json.dumps(observation.answer)
    except Exception as error:
        return Observation("error", detail=f"{type(error).__name__}: {error}")
    return observation
