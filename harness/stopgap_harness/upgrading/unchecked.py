"""What an upgrade could not look at, with each cause once."""

import re
from collections import defaultdict
from collections.abc import Iterator

from packaging.utils import canonicalize_name

from stopgap_harness.dependencies.names import InProject, ProjectNames
from stopgap_harness.running.plan import Plan
from stopgap_harness.upgrading.breakage import Checked
from stopgap_harness.upgrading.sides import Sides, solved
from stopgap_harness.upgrading.todo import some


def unchecked(plan: Plan, sides: Sides, checked: Checked | None) -> list[str]:
    own = [each for each in sides if isinstance(each, InProject) and solved(each)]
    left_out = {name: why for each in own for name, why in each.packages.left_out.items()}
    lines = [swap for each in own for swap in each.packages.solved.swaps]
    lines += [
        f"{some(names, 6)}: left out, as it {why}" for why, names in _by_value(left_out).items()
    ]
    if isinstance(plan.names, ProjectNames):
        lines += plan.names.remarks()
    if checked:
        lines += _of_the_project(checked, left_out)
    return [*dict.fromkeys(lines)]


def _of_the_project(checked: Checked, left_out: dict[str, str]) -> Iterator[str]:
    def in_short(cause: str) -> str:
        missing = re.search(r"No module named '(\w+)", cause)
        if missing and (name := canonicalize_name(missing[1])) in left_out:
            return f"needs {name}, which {left_out[name]}"
        return f"fails before the upgrade too: {cause}"

    causes = {name: in_short(cause) for name, cause in checked.breakage.unchecked.items()}
    causes |= {each.file: f"could not be read: {each.why}" for each in checked.audit.unparsed}
    return (f"{some(names)}: {cause}" for cause, names in _by_value(causes).items())


def _by_value(causes: dict[str, str]) -> dict[str, list[str]]:
    names = defaultdict(list)
    for name, cause in sorted(causes.items()):
        names[cause].append(name)
    return names
