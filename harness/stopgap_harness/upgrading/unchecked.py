"""What an upgrade could not look at, with each cause once."""

import re
from collections import defaultdict
from collections.abc import Sequence

from packaging.utils import canonicalize_name

from stopgap_harness.audit.survey import Audit
from stopgap_harness.dependencies.installing import Packages
from stopgap_harness.dependencies.names import ProjectNames
from stopgap_harness.running.plan import Plan
from stopgap_harness.system.text import some
from stopgap_harness.upgrading.breakage import Breakage
from stopgap_harness.upgrading.judged import Reading
from stopgap_harness.upgrading.servers import Served
from stopgap_harness.upgrading.sides import Sides, solved


def of_packages(plan: Plan, sides: Sides) -> list[str]:
    lines = [swap for each in map(solved, sides) if each for swap in each.swaps]
    for why, names in _by_value(_left_out(sides)).items():
        lines.append(f"{some(names, 6)}: left out, as {'each' if names[1:] else 'it'} {why}")
    if isinstance(plan.names, ProjectNames):
        lines += plan.names.remarks()
    return [*dict.fromkeys(lines)]


def of_the_source(
    sides: Sides, breakage: Breakage | None, audit: Audit, reading: Reading
) -> list[str]:
    left_out = _left_out(sides)

    def in_short(cause: str) -> str:
        missing = re.search(r"No module named '([\w.]+)'", cause)
        if missing and (name := canonicalize_name(missing[1])) in left_out:
            return f"needs {name}, which {left_out[name]}"
        return (
            f"needs {missing[1]}, which is not installed" if missing else f"fails already: {cause}"
        )

    causes = {name: in_short(why) for name, why in (breakage.unchecked if breakage else {}).items()}
    causes |= {each.file: f"could not be read: {each.why}" for each in audit.unparsed}
    causes |= dict.fromkeys(
        reading.unresolved, "may patch mlx-lm, in a way that reading cannot follow"
    )
    causes |= dict.fromkeys(audit.stale, "listed under accept, and matches nothing")
    return [f"{some(names)}: {cause}" for cause, names in _by_value(causes).items()]


def of_servers(served: Sequence[Served]) -> list[str]:
    lines, failed = [], [each for each in served if each.old.trouble]
    for each in failed[:1] if len(failed) == len(served) else failed:
        where = f" on {each.launch.model}" if len(failed) < len(served) else ""
        said = f". It said: {each.old.last_words}" if each.old.log else ""
        lines.append(f"your server{where}: no start on FROM, as {each.old.trouble}{said}")
    asked = (
        e for each in served for session in each.old.results for e in each.old.exchanges(session)
    )
    failing = [*dict.fromkeys(each.label for each in asked if "failed" in each.answer)]
    return lines + [f"{some(failing, 2)}: fails already in your server"] * bool(failing)


def _left_out(sides: Sides) -> dict[str, str]:
    own = [each.environment for each in sides if solved(each)]
    return {name: why for e in own if isinstance(e, Packages) for name, why in e.left_out.items()}


def _by_value(causes: dict[str, str]) -> dict[str, list[str]]:
    names = defaultdict(list)
    for name, cause in sorted(causes.items()):
        names[cause].append(name)
    return names
