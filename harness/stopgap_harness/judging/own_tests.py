"""What a project's own tests add to the verdict of a patch's scenarios."""

from collections.abc import Sequence
from typing import Literal

from stopgap_harness.records.own_tests import OwnTest

TestVerdict = Literal["harmful", "needed", "inconclusive", "droppable"]


def judge_tests(tests: Sequence[OwnTest]) -> tuple[TestVerdict, str]:
    first = {test.shows: test for test in reversed(tests)}
    if test := first.get("harm"):
        return "harmful", f"{test.test} passed with the patch off, and with it on {test.on}"
    if test := first.get("fault"):
        return "needed", f"{test.test} passed with the patch on, and with it off {test.off}"
    if test := first.get("nothing"):
        both = f"with the patch off {test.off}, and with it on {test.on}"
        ending = f"with the patch off and on, {test.on}" if test.on == test.off else both
        return "inconclusive", f"{test.test} shows nothing: {ending}"
    return "droppable", f"its tests ({len(tests)}) all pass with the patch off"
