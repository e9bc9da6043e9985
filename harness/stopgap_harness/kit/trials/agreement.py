"""`control` and `expect` for two replies that must agree, in tokens and log-probabilities."""

from stopgap_harness.kit.checks import control, expect, violation
from stopgap_harness.kit.greedy import Steps, difference


def control_same(found: Steps, expected: Steps, what: str = "the baseline") -> None:
    fault = difference(found, expected)
    control(bool(found) and not fault, f"the replies agree ({what}), but: {fault or 'no tokens'}")


def expect_same(found: Steps, expected: Steps, what: str = "the reply") -> None:
    control(bool(expected), "there is a reply to compare with")
    if fault := difference(found, expected):
        violation(f"{what}: {fault}")
    expect(fault, "", what)
