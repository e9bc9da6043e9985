"""What there is to do before an upgrade. One cause is one item."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from stopgap_harness.audit.accepting import by_cause
from stopgap_harness.audit.survey import Audit, ChangedUse
from stopgap_harness.audit.wording import cause_of, effect_of
from stopgap_harness.judging.assessment import Assessment
from stopgap_harness.system.text import short, short_digest
from stopgap_harness.upgrading.breakage import Failure
from stopgap_harness.upgrading.sides import Sides, solved

_STOPS = {"package": "importing", "module": "importing", "test": "passing"}


@dataclass(frozen=True)
class Item:
    id: str
    cause: str
    effect: str
    seen: Literal["resolver", "ran", "read"]
    places: tuple[str, ...] = ()


def ran(cause: str, effect: str, places: Iterable[str] = ()) -> Item:
    # An id must not change with the machine, or with where an object lies in memory.
    steady = re.sub(r"/\S+|0x[0-9a-f]+", "", cause)
    return Item(f"ran:{short_digest(steady)}", cause, effect, "ran", tuple(dict.fromkeys(places)))


def of_the_resolver(sides: Sides) -> Iterator[Item]:
    for each in sides.blockers:
        new, name = solved(sides.new), each.requirement.name
        tested = (
            f". {name} {new.resolution.pins[name]} was tested" if new and name != "mlx-lm" else ""
        )
        effect = f"mlx-lm {short(sides.new.id)} cannot be installed beside that{tested}"
        id = ":".join(filter(None, ["resolver", each.owner, str(each.requirement)]))
        yield Item(id, str(each), effect, "resolver", each.places)


def of_failures(failures: Sequence[Failure]) -> Iterator[Item]:
    groups = defaultdict(list)
    for each in failures:
        groups[each.cause].append(each)
    for cause, group in groups.items():
        names = defaultdict(list)
        for each in group:
            names[_STOPS[each.kind]].append(each.name)
        effects = (f"{some(e)} stop{'s' * (len(e) == 1)} {doing}" for doing, e in names.items())
        yield ran(cause, "; ".join(effects), (place for each in group for place in each.places))


def of_patches(assessment: Assessment) -> Iterator[Item]:
    """A project's own that work on FROM, and not on TO."""
    old, new = assessment.run.targets
    for patch in (each for each in assessment.run.patches if each.is_own):
        before, after = (assessment.verdict(patch.id, each) for each in (old, new))
        places = [*filter(None, [patch.place])]
        if patch.id in new.install_errors and patch.id not in old.install_errors:
            yield ran(
                new.install_errors[patch.id], f"your patch {patch.id} no longer installs", places
            )
        elif after.verdict == "harmful" and before.verdict != "harmful":
            yield ran(f"your patch {patch.id} now does harm", after.reason, places)


def joined(running: Sequence[Item], audit: Audit) -> list[Item]:
    """What running found, with the lines that reading has for it; then what only reading found."""
    items: dict[str, Item] = {}
    for each in running:
        same = next(
            (e for e in items.values() if e.cause in each.cause or each.cause in e.cause), None
        )
        items[(same or each).id] = _with_more(same, each) if same else each
    unconfirmed = []
    for id, findings in by_cause(audit.findings).items():
        places = tuple(dict.fromkeys(f"{each.file}:{each.line}" for each in findings))
        read = Item(id, cause_of(findings[0]), effect_of(findings), "read", places)
        confirming = (e for e in items.values() if any(_confirms(e, each) for each in findings))
        if item := next(confirming, None):
            items[item.id] = replace(item, places=tuple(dict.fromkeys(item.places + places)))
        else:
            unconfirmed.append(read)
    return [*items.values(), *unconfirmed]


def some(names: Sequence[str], most: int = 3) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" * (len(names) > most))


def _with_more(item: Item, other: Item) -> Item:
    places = tuple(dict.fromkeys(item.places + other.places))
    return replace(item, effect=f"{item.effect}; {other.effect}", places=places)


def _confirms(item: Item, finding: ChangedUse) -> bool:
    """By its line, or by its name in the same file: an import may span several lines."""
    is_named = re.search(rf"\b{re.escape(finding.symbol.rpartition('.')[2])}\b", item.cause)
    in_file = any(place.partition(":")[0] == finding.file for place in item.places)
    return f"{finding.file}:{finding.line}" in item.places or bool(is_named and in_file)
