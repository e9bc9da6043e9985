"""What a project's own tests add to the verdict of a patch's scenarios."""

from collections.abc import Sequence
from typing import Literal

from stopgap_harness.records.own_tests import OwnTest

TestVerdict = Literal["harmful", "needed", "inconclusive", "droppable"]


def judge_tests(tests: Sequence[OwnTest], have_passed: set[str]) -> tuple[TestVerdict, str]:
    """`have_passed` are those that passed with the patch on some target of the run."""
    first = {test.shows: test for test in reversed(tests)}
    if test := first.get("harm"):
        return "harmful", f"{test.test} passed with the patch off, and with it on {test.on}"
    if test := first.get("fault"):
        return "needed", f"{test.test} passed with the patch on, and with it off {test.off}"
    if test := first.get("nothing"):
        return "inconclusive", f"{test.test} shows nothing: {_why(test, test.test in have_passed)}"
    if "no_fault" not in first:
        return "inconclusive", f"{tests[0].test} shows only that the patch is installed"
    count = sum(test.shows == "no_fault" for test in tests)
    return "droppable", f"its tests ({count}) all pass with the patch off"


def _why(test: OwnTest, has_passed: bool) -> str:
    if (test.off.outcome, test.on.outcome) == ("failed", "passed"):
        return "it fails with the patch off, but runs a stand-in and not upstream's code"
    if test.on != test.off:
        return f"with the patch off {test.off}, and with it on {test.on}"
    if has_passed and test.on.outcome == "failed" and not test.on.ran_the_code:
        return f"its fixture no longer builds on this release ({test.on.detail})"
    return f"with the patch off and on, {test.on}"
