"""What there is to do before an upgrade. One cause is one item."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from stopgap_harness.audit.accepting import by_cause
from stopgap_harness.audit.survey import ChangedUse
from stopgap_harness.audit.wording import cause_of, effect_of
from stopgap_harness.judging.assessment import Assessment
from stopgap_harness.records.todo import Item
from stopgap_harness.system.text import short, short_digest, some
from stopgap_harness.upgrading.breakage import Failure
from stopgap_harness.upgrading.sides import Sides, solved
from stopgap_harness.wire.sources import is_test_file

HARMLESS = "and caught"  # Ends the effect of an error after which nothing fails.
_STOPS = {"package": "importing", "module": "importing", "test": "passing"}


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


def joined(
    running: Sequence[Item],
    findings: Sequence[ChangedUse],
    still_open: Sequence[ChangedUse] | None = None,
) -> list[Item]:
    """What running found, with the lines that reading has for it; then what only reading found."""
    items: dict[str, Item] = {}
    for each in running:
        same = next((other for other in items.values() if _have_one_cause(each, other)), None)
        items[(same or each).id] = _with_more(same, each) if same else each
    unconfirmed = {}
    for id, group in by_cause(findings).items():
        confirming = (e for e in items.values() if any(_confirms(e, each) for each in group))
        if item := next(confirming, None):
            items[item.id] = replace(item, places=_once(*item.places, *_places(group)))
        elif left := [each for each in group if still_open is None or each in still_open]:
            unconfirmed[id] = left
    return [
        *items.values(),
        *(
            Item(id, cause_of(group), effect_of(group), "read", _places(group))
            for id, group in sorted(unconfirmed.items(), key=lambda each: _urgency(each[1]))
        ),
    ]


def _urgency(group: Sequence[ChangedUse]) -> tuple[bool, int, bool]:
    """Tests last. Before them, what raises, and then what is known to no longer fit."""
    return is_test_file(Path(group[0].file)), min(each.rank for each in group), not group[0].why


def _places(findings: Sequence[ChangedUse]) -> tuple[str, ...]:
    return _once(*(f"{each.file}:{each.line}" for each in findings))


def _once(*texts: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(texts))


def _have_one_cause(one: Item, other: Item) -> bool:
    is_at_one_line = bool(one.places) and one.places[:1] == other.places[:1]
    return is_at_one_line or one.cause in other.cause or other.cause in one.cause


def _with_more(item: Item, other: Item) -> Item:
    """The same on another model says nothing new, and nor does an error that fails nothing."""
    effects = [each for each in (item.effect, other.effect) if not each.endswith(HARMLESS)]
    is_alike = len({re.sub(r" on .*|, most likely.*|[\d,]+", "", each) for each in effects}) < 2
    effect = (effects or [item.effect])[0] if is_alike else "; ".join(effects)
    return replace(item, effect=effect, places=_once(*item.places, *other.places))


def _confirms(item: Item, finding: ChangedUse) -> bool:
    """By its line, or by its name in the same file: an import may span several lines."""
    names = {each.rpartition(".")[2] for each in (finding.symbol, finding.gone_with) if each}
    is_named = names & {*re.findall(r"\w+", item.cause)}
    in_file = any(place.partition(":")[0] == finding.file for place in item.places)
    return f"{finding.file}:{finding.line}" in item.places or bool(is_named and in_file)
