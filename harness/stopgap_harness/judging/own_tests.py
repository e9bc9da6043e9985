"""The evidence of a project's own tests."""

from collections.abc import Iterator

from stopgap_harness.judging.evidence import Evidence, Fault
from stopgap_harness.records.catalog import PatchInfo
from stopgap_harness.records.own_tests import OwnTest
from stopgap_harness.records.runs import Run
from stopgap_harness.records.targets import Target


def from_tests(run: Run, patch: PatchInfo, target: Target) -> Iterator[Evidence]:
    tests = run.tests_of(target, patch)
    for each in tests:
        if each.shows == "harm":
            reason = f"{each.test} passed with the patch off, and with it on {each.on}"
            yield Evidence("test", "harm", reason)
        elif each.shows == "fault":
            reason = f"{each.test} passed with the patch on, and with it off {each.off}"
            yield Evidence("test", "mended fault", reason, Fault(each.test, each.off.detail))
        elif each.shows == "nothing":
            yield Evidence("test", "doubt", f"{each.test} shows nothing: {_why(run, each)}")
    if passing := sum(each.shows in ("no_fault", "harm") for each in tests):
        yield Evidence("test", "no fault", f"its tests ({passing}) all pass with the patch off")
    elif tests:
        reason = f"{tests[0].test} shows only that the patch is installed"
        yield Evidence("test", "only installation", reason)


def _why(run: Run, test: OwnTest) -> str:
    if (test.off.outcome, test.on.outcome) == ("failed", "passed"):
        return "it fails with the patch off, but runs a stand-in and not upstream's code"
    if test.on != test.off:
        return f"with the patch off {test.off}, and with it on {test.on}"
    elsewhere = {t.on.outcome for t in run.tests if (t.patch, t.test) == (test.patch, test.test)}
    if "passed" in elsewhere and test.on.outcome == "failed" and not test.on.ran_the_code:
        return f"its fixture no longer builds on this release ({test.on.detail})"
    return f"with the patch off and on, {test.on}"
