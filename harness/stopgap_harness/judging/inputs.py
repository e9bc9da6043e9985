"""The evidence of generated inputs."""

from collections.abc import Iterator, Mapping

from stopgap_harness.judging.evidence import Evidence, Fault
from stopgap_harness.judging.lines import in_words
from stopgap_harness.judging.rules import Shows
from stopgap_harness.records import comparisons
from stopgap_harness.records.comparisons import InputComparison, Kind

_BESIDE_SCENARIOS: dict[Kind, Shows] = {
    "harmed": "harm",
    "mended": "mended fault",
    **dict.fromkeys(("undecided", "unmended", "unchecked"), "doubt"),
}
# With no test to say what the patch is for, any change that it makes counts for it.
_ALONE: dict[Kind, Shows] = {
    "harmed": "harm",
    "mended": "mended fault",
    "undecided": "mended fault",
    "unchecked": "gap",
}


def beside_scenarios(found: InputComparison) -> Iterator[Evidence]:
    if found.error:
        yield Evidence("input", "doubt", f"its generated inputs could not be run: {found.error}")
    elif not found.inputs:
        yield Evidence("input", "doubt", "none of its generated inputs applies here")
    yield from _of_differences(found, _BESIDE_SCENARIOS)
    if found.uninstalled:
        reason = "it cannot be installed here, and stock is right on all"
    else:
        reason = "it changes the answer to none of"
    yield Evidence("input", "no fault", f"{reason} {found.inputs} generated inputs")


def alone(found: InputComparison, has_an_account: bool) -> Iterator[Evidence]:
    """For a patch with no scenario. It can go only by what it changed on an earlier target."""
    yield from _of_differences(found, _ALONE)
    unproven: Shows = "gap" if found.differences else "no change"
    if found.error:
        shows: Shows = "doubt" if found.differences else "no workload"
        yield Evidence("input", shows, f"no workload could be run: {found.error}")
        return
    lines = f". Nothing reached {in_words(found.unreached)}" if found.unreached else ""
    if not found.inputs or found.unreached is None:
        yield Evidence("input", unproven, f"no workload reaches its code{lines}")
        return
    if not found.earlier:
        same = f"all {found.inputs} generated inputs give the same with it on and off"
        yield Evidence("input", unproven, f"{same}, here and on any earlier target{lines}")
    elif left := next((each for each in found.differences if each.kind == "unmended"), None):
        changed = f"it changed {found.earlier_inputs} of the generated inputs on {found.earlier}"
        but = f"Unpatched {found.target} gives another result for {left.count} of those"
        example = f"such as {comparisons.in_words(left.input)}"
        fault = Fault(left.family, left.stock, left.input)
        reason = f"{changed}, and changes none here. {but}, {example}{lines}"
        yield Evidence("input", "gap", reason, fault)
    else:
        lines = "" if has_an_account else lines  # That looks at each line, and at more inputs.
        shows = unproven if lines or found.differences else "no fault"
        fixed = f"it fixed {found.earlier_inputs} of the generated inputs on {found.earlier}"
        right = (
            f"Unpatched {found.target} gets {'those' if found.earlier_inputs > 1 else 'that'} right"
        )
        yield Evidence("input", shows, f"{fixed}. {right}{lines}")


def _of_differences(found: InputComparison, meanings: Mapping[Kind, Shows]) -> Iterator[Evidence]:
    for kind, shows in meanings.items():
        for each in (each for each in found.differences if each.kind == kind):
            is_a_fault = shows == "mended fault" or kind == "unmended"
            fault = Fault(each.family, each.stock, each.input) if is_a_fault else None
            yield Evidence("input", shows, each.describe(found.inputs), fault)
