"""Lets a family draw on the hunt's generators and oracles."""

from functools import cache, partial
from random import Random
from typing import Any

import hypothesis

from stopgap_harness.kit import small_model, violation
from stopgap_harness.kit.checks import NotApplicable
from stopgap_harness.kit.greedy import Steps, difference
from stopgap_harness.kit.trial_inputs import STRATEGIES, Arguments, settings_for
from stopgap_harness.kit.trial_outcomes import outcome_of

model_of = cache(small_model)


def cases(chance: Random, trial: str, count: int) -> list[Arguments]:
    drawn: list[Arguments] = []

    @hypothesis.seed(chance.random())
    @settings_for(count, hypothesis.Phase.generate)
    @hypothesis.given(STRATEGIES[trial])
    def draw(arguments: Arguments) -> None:
        drawn.append(arguments)

    draw()
    return drawn


def run_trial(arch: str, trial: str, arguments: Arguments, **settings: Any) -> None:
    outcome = outcome_of(trial, arguments, partial(model_of, arch, 0, **settings))
    if outcome.kind == "refused":
        raise NotApplicable(outcome.detail)
    if outcome.fault:
        violation(f"{outcome.name}: {outcome.kind}")


def expect_agreement(found: Steps, expected: Steps, what: str) -> None:
    """Without the size of the gap, which another fault could change from arm to arm."""
    if difference(found, expected):
        violation(f"{what} differs from plain decoding")
