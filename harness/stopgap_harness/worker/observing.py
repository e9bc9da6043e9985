"""A worker's part of a comparison: it runs inputs, after drawing them if it gets none.

At the end it sends `configs`, of the models that it built.
"""

import gc
import importlib.util
import json
import math
import sys
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path
from types import ModuleType

from stopgap_harness.kit.models.small import CONFIGS
from stopgap_harness.kit.workloads import drawing
from stopgap_harness.kit.workloads.named import Inputs, named_in
from stopgap_harness.kit.workloads.workload import workload
from stopgap_harness.wire.jobs import Observing, Search
from stopgap_harness.wire.observations import Drawn, Observation
from stopgap_harness.worker.own_patches import cause_of
from stopgap_harness.worker.session import Session

_CHEAP_FACTOR = 10


def observe(session: Session) -> None:
    events, task = session.events, Observing.of(session.task)
    named = [each for file in task.files for each in named_in(_imported(Path(file)))]
    CONFIGS.update(task.configs)
    if (cases := session.cases) is None:
        inputs = sorted(_to_run(task, named), key=lambda each: each.needs_import_elsewhere)
        events.send(cases=(cases := [*dict.fromkeys(each.as_case() for each in inputs)]))
    gc.freeze()  # A server collects garbage at each load, which would walk all of transformers.
    for case in cases:
        if (drawn := Drawn.of_case(case)).needs_import_elsewhere == session.imports_elsewhere:
            events.begin([case])
            events.finish(case, asdict(_observation(drawn)))
    events.send(configs=CONFIGS)


def _to_run(task: Observing, named: list[tuple[str, Inputs]]) -> list[Drawn]:
    if whole := task.to_simplify:
        steps = drawing.simpler(workload(whole.workload), whole.input)
        return [replace(whole, input=input) for input in steps]
    drawn = [each for search in task.searches for each in search.witnesses]
    drawn += [each for search in task.searches for each in _drawn(search, named, task)]
    drawn += [each for search in task.searches for each in search.others]
    once = dict[str, Drawn]()
    for each in drawn:
        input = json.loads(
            json.dumps(drawing.without_defaults(workload(each.workload), each.input))
        )
        key = json.dumps([each.patch, each.workload, input], sort_keys=True)
        once.setdefault(key, replace(each, input=input))
    return [*once.values()]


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
    count = sum(len(each.inputs) for each in starts)
    shares = (slice(at, None, count) for at in range(count))
    for start in starts:
        chosen, inputs = workload(start.workload), list(start.inputs)
        if search.takes_every_step or chosen.is_cheap:
            for input, share in zip(start.inputs, shares, strict=False):
                inputs += drawing.single_steps(chosen, input, share, _held(start))
        examples = math.ceil(
            task.examples * (_CHEAP_FACTOR if chosen.is_cheap else 1) / len(starts)
        )
        strategy = drawing.around(chosen, start.inputs, _held(start))
        # Hypothesis begins with the simplest example, which adds nothing.
        for input in inputs + drawing.examples_of(strategy, examples + 1, f"{task.seed} {start}"):
            yield Drawn(start.workload, input, search.patch, start.rule)
    for witness in search.witnesses if search.takes_every_step else ():
        among = [each.input for each in search.witnesses if each.workload == witness.workload]
        steps = drawing.beside_a_witness(workload(witness.workload), witness.input, among)
        yield from (replace(witness, input=input) for input in steps)


def _held(start: Inputs) -> list[str]:
    """A patch of one architecture or parser, which has no scenario, is tried on that one alone."""
    held: list[str] = [
        name for name in ("arch", "parser") if name in start.inputs[0] and not start.rule
    ]
    return [*held, "any_arch"] if "arch" in held else held


def _observation(drawn: Drawn) -> Observation:
    try:
        observation = workload(drawn.workload).observe(drawn.input)
        json.dumps(observation.answer)
    except Exception as error:
        return Observation("error", detail=cause_of(error))
    return observation
