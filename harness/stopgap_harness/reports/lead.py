"""The answer that the screen, the job summary and the page all begin with."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from textwrap import shorten

from stopgap_harness.judging.advice import Step
from stopgap_harness.judging.assessment import Assessment
from stopgap_harness.records.catalog import PatchInfo
from stopgap_harness.records.todo import Item
from stopgap_harness.reports.outline import Marked, Section, code, joined, listing, paragraph
from stopgap_harness.system.text import short, some

_MOST_ITEMS, _MOST_PATCHES, _MOST_UNCHECKED = 8, 6, 4
_WIDEST = 180
_SEEN = {"resolver": "", "ran": " Seen by running.", "read": " Seen by reading."}
_MOST_URGENT_FIRST: tuple[Step, ...] = ("update", "drop", "trim", "dead", "check", "keep")
# A name, a path or a requirement.
_IS_CODE = re.compile(r"([\w./:-]*[\w)\]](?:[<>=!~]=?[\d.*,<>=!~]*[\d*])|[\w./:-]*_[\w./:-]*\w)")


def sections(assessment: Assessment) -> list[Section]:
    """For a stored run."""
    run, found = assessment.run, list[Section]()
    if run.moved or run.todo:
        heading = what_moves(run.targets[-1].id, run.moved)
        found = [paragraph(f"{heading}. {readiness(run.todo)}"), *to_do(run.todo, is_whole=True)]
    return [*found, *own_patches(assessment, False), not_checked(run.unchecked, is_whole=True)]


def readiness(todo: Sequence[Item]) -> str:
    return f"Not ready: {len(todo)} thing{'s' * (len(todo) > 1)} to do." if todo else ""


def what_moves(mlx_lm: str, moved: Mapping[str, Sequence[str]]) -> str:
    """`mlx_lm` is that of TO."""
    moves = {name: f"{was} to {now}" for name, (was, now) in moved.items()}
    first = moves.pop("mlx-lm", None)
    others = some([f"{name} {move}" for name, move in moves.items()], 2)
    if first is None:
        return short(f"{others}, on mlx-lm {mlx_lm}" if moves else f"mlx-lm is still {mlx_lm}")
    return short(f"mlx-lm {first}" + (f" (with {others})" if moves else ""))


def to_do(items: Sequence[Item], is_whole: bool) -> Iterator[Section]:
    # To say that there is one more takes as much room as to show it.
    shown = items if is_whole or len(items) <= _MOST_ITEMS + 1 else items[:_MOST_ITEMS]
    lines = (_item(each, is_whole) for each in shown)
    yield Section("", listing("", lines).items, is_numbered=True)
    if rest := items[len(shown) :]:
        how = ", all seen by reading" * all(each.seen == "read" for each in rest)
        yield paragraph(joined(f"And {len(rest)} more{how}: ", code("--all"), " lists them."))


def own_patches(assessment: Assessment, is_whole: bool) -> Iterator[Section]:
    """What to do with each, and the reasons for all but those to keep."""
    steps = {
        step: [
            p for p in assessment.run.patches if p.is_own and assessment.advice[p.id].step == step
        ]
        for step in _MOST_URGENT_FIRST
    }
    if not any(steps.values()):
        return
    counts = [
        f"{len(each)} {'are' if each[1:] else 'is'} dead"
        if step == "dead"
        else f"{step} {len(each)}"
        for step, each in steps.items()
        if each
    ]
    told = [p for step, each in steps.items() for p in each if is_whole or step != "keep"]
    rows = [[each] for each in told]
    if not is_whole and len(rows) > _MOST_PATCHES:
        rows = _by_advice(told, assessment)[:_MOST_PATCHES]
    lines = [_advice_on(each, assessment, is_whole) for each in rows]
    if left_out := len(told) - sum(map(len, rows)):
        lines.append(joined(f"and {left_out} more, which the report lists"))
    title = f"Your patches: {'; '.join(counts)}."
    yield listing(title, lines, if_none=title)


def _by_advice(patches: Sequence[PatchInfo], assessment: Assessment) -> list[list[PatchInfo]]:
    """One import that fails may stop dozens of patches, which must not crowd out the rest."""
    alike = defaultdict(list)
    for patch in patches:
        advice = assessment.advice[patch.id]
        alike[advice.step, advice.because].append(patch)
    return [*alike.values()]


def _advice_on(alike: Sequence[PatchInfo], assessment: Assessment, is_whole: bool) -> str:
    first, *others = alike
    advice, more = assessment.advice[first.id], f" and {len(others)} like it" * bool(others)
    reason = _text(advice.because, is_whole)
    return joined(f"{advice.step} ", _name(first), f"{more}: ", reason, ".")


def not_checked(lines: Sequence[str], is_whole: bool) -> Section:
    shown = [_text(each, is_whole) for each in (lines if is_whole else lines[:_MOST_UNCHECKED])]
    more = [f"and {len(lines) - len(shown)} more"] if lines[len(shown) :] else []
    return listing("Not checked:", [*shown, *more])


def _item(item: Item, is_whole: bool) -> str:
    effect = (
        item.effect[:1].upper() + item.effect[1:]
        if re.match(r"[a-z]+ ", item.effect)
        else item.effect
    )
    cause, effect = (_text(each.rstrip("."), is_whole) for each in (item.cause, effect))
    shown = item.places if is_whole else item.places[:2]
    more = f" and {len(item.places) - len(shown)} more" * (item.places != shown)
    places = joined(code(", ".join(shown)), more) if shown else ""
    id = joined(" To accept it: ", code(item.id)) if is_whole else ""
    return joined(cause, ". ", effect, f".{_SEEN[item.seen]} ", places, id)


def _name(patch: PatchInfo) -> Marked:
    """An id that we made up means nothing to its owner."""
    names = [name.rpartition(":")[2] for name in patch.replaces]
    about = ", ".join(filter(None, [some(names, 1), patch.place]))
    return joined(code(patch.id), _marked(f" ({about})" if patch.place else ""))


def _text(text: str, is_whole: bool) -> Marked:
    return _marked(short(text if is_whole else shorten(text, _WIDEST, placeholder=" ...")))


def _marked(text: str) -> Marked:
    """So that Markdown needs no backslashes in them."""
    parts = _IS_CODE.split(text)
    return joined(*(code(part) if at % 2 else part for at, part in enumerate(parts)))
