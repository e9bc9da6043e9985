"""Runs one case of a hunt's trial as a scenario."""

import functools
from typing import Any

from stopgap_harness.kit.checks import NotApplicable, expect, violation
from stopgap_harness.kit.models.small import checked
from stopgap_harness.kit.models.weights import build
from stopgap_harness.kit.trials.outcomes import outcome_of
from stopgap_harness.kit.uncompiled import uncompiled_on_cpu
from stopgap_harness.wire.cases import Case


def replay(fields: dict[str, Any]) -> None:
    """`fields` are a finding's `case`."""
    case = Case(**fields)
    with uncompiled_on_cpu():
        checked(case.arch, case.config)  # The control: the model runs, and a fault would show.
        expect_agreement(case)


def expect_agreement(case: Case) -> None:
    """An exception other than the case's own is an error."""
    models = functools.partial(build, case.arch, case.config, case.seed)
    outcome = outcome_of(case.trial, case.arguments, models)
    if outcome.kind == "refused":
        raise NotApplicable(f"mlx-lm refuses it: {outcome.detail}")
    if outcome.kind == "raises" and outcome.name != case.raises:
        raise RuntimeError(outcome.detail)
    if outcome.fault:
        violation(outcome.detail)
    expect(outcome.kind, "agrees")
