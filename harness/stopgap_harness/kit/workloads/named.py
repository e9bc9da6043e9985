"""The inputs that a scenario names."""

from collections.abc import Iterator
from dataclasses import dataclass
from types import ModuleType

import pytest

from stopgap_harness.kit.checks import NotApplicable, control, expect, violation
from stopgap_harness.kit.workloads.workload import workload
from stopgap_harness.wire.observations import Input


@dataclass(frozen=True)
class Inputs:
    """The `named` fixture."""

    workload: str
    rule: str
    inputs: tuple[Input, ...]

    def expect(self, baseline: Input | None = None) -> None:
        """The rule holds of each input. The control is that it holds of the baseline."""
        chosen = workload(self.workload)
        control(self.rule in chosen.rules, f"{self.workload} has a rule {self.rule}")
        fault = chosen.observe(baseline or {}).broken.get(self.rule)
        control(not fault, f"the rule holds of {baseline or 'the simplest input'}, but: {fault}")
        observations = []
        for input in self.inputs:
            observations.append(seen := chosen.observe(input))
            if self.rule in seen.broken:
                violation(f"{seen.broken[self.rule]} ({_in_words(input)})")
        if all(each.kind == "not_applicable" for each in observations):
            raise NotApplicable(observations[0].detail)
        expect([each for each in observations if self.rule in each.broken], [], "broken rules")


def inputs(workload: str, rule: str, *named: Input) -> pytest.MarkDecorator:
    """Name a scenario's inputs. Comparisons vary most the dimensions that these mention."""
    return pytest.mark.inputs(Inputs(workload, rule, named))


def named_in(module: ModuleType) -> Iterator[tuple[str, Inputs]]:
    """With the id of the scenario that names them."""
    for function in list(vars(module).values()):
        marks = getattr(function, "pytestmark", ()) if callable(function) else ()
        for id in (mark.args[0] for mark in marks if mark.name == "scenario"):
            yield from ((id, mark.args[0]) for mark in marks if mark.name == "inputs")


def _in_words(input: Input) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in input.items())
