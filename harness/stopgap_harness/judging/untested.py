"""The verdict on a patch that has no test, from the workloads."""

from collections import defaultdict
from typing import Literal

from stopgap_harness.records.comparisons import InputComparison

Name = Literal["harmful", "needed", "inconclusive", "droppable"]

_MOST_LINES = 15


def judge_inputs(found: InputComparison) -> tuple[Name, str]:
    if harm := found.describe("harmed"):
        return "harmful", harm
    if change := found.describe("mended") or found.describe("undecided"):
        return "needed", change
    if found.error:
        return "inconclusive", f"no workload could be run: {found.error}"
    if trouble := found.describe("unchecked"):
        return "inconclusive", trouble
    if not found.inputs or found.unreached is None:
        return "inconclusive", "no workload reaches its code"
    same = f"none of {found.inputs} inputs ends differently with it on and off"
    lines = _lines(found.unreached)
    if not found.earlier:
        return "inconclusive", f"{same}, here or on an earlier target{lines}"
    for left in found.differences:
        return "inconclusive", (
            f"{same}, but on {left.count} of the {found.earlier_inputs} that it changed on "
            f"{found.earlier}, stock does not do what it did there, as on {left.input}{lines}"
        )
    taken = (
        f"on the {found.earlier_inputs} that it changed on {found.earlier}, stock now does so too"
    )
    return "inconclusive" if lines else "droppable", f"{same}, and {taken}{lines}"


def _lines(unreached: tuple[str, ...]) -> str:
    by_file = defaultdict(list)
    for file, _, line in (each.rpartition(":") for each in unreached[:_MOST_LINES]):
        by_file[file].append(line)
    places = "; ".join(f"{file}:{', '.join(lines)}" for file, lines in by_file.items())
    more = f" and {count} more in the JSON" if (count := len(unreached[_MOST_LINES:])) else ""
    return f". Nothing reached {places}{more}" if unreached else ""
