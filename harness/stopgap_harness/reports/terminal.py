"""Assessment and the catalog on standard output."""

import textwrap
from collections.abc import Iterator, Sequence

from rich.console import Console
from rich.text import Text

from stopgap_harness.files import cache_folder
from stopgap_harness.judging.assessment import Assessment
from stopgap_harness.project.catalog import Catalog
from stopgap_harness.reports import advice, answers, grids, groups, lead, own_patches, sentences
from stopgap_harness.reports.grids import Grid
from stopgap_harness.reports.sections import OWN_PATCHES, sections_of
from stopgap_harness.running.cache import Entry
from stopgap_harness.system.text import printable

_GAP = "  "
# With more patches than this, a row and a sentence for each would fill the screen.
_FEW_PATCHES = 4
_PARAGRAPH_WIDTH = 80
_STYLES = {
    "needed": "yellow",
    "droppable": "green",
    "ineffective": "red",
    "harmful": "red",
    "inconclusive": "red",
}


def show_assessment(assessment: Assessment, on_one_screen: bool = False) -> None:
    console, run = Console(soft_wrap=True), assessment.run
    is_brief = on_one_screen and len(run.patches) > _FEW_PATCHES
    for section in lead.sections(assessment):
        _show_lines(console, section.title, [printable(item.text) for item in section.items])
        _show_paragraphs(console, [section.caption], apart=False)
    if is_brief and not all(patch.is_own for patch in run.patches):
        _show_grid(console, answers.can_go(assessment))
        _show_paragraphs(console, answers.grounds(assessment), apart=False)
        _show_paragraphs(console, answers.paragraphs(assessment, "look", "Look at these"))
        _show_keep(console, answers.keep(assessment))
        _show_paragraphs(console, answers.paragraphs(assessment, "other", "Others"))
    elif not is_brief:
        _show_grid(console, grids.verdicts(assessment))
    spelled_out = [patch.id for patch in run.patches if not (patch.is_own or is_brief)]
    _show_lines(console, "", [advice.sentence(assessment, patch) for patch in spelled_out])
    for row in own_patches.rows(assessment):
        lines = [f"upstream: {row.upstream}", *(f"evidence: {each}" for each in row.evidence)]
        _show_lines(console, printable(f"{row.patch}: {row.to_do}"), lines)
    sections = [
        each
        for each in sections_of(assessment)
        if each.has_text and each.title != OWN_PATCHES and not (is_brief and each.is_long)
    ]
    urgent = [each for each in reversed(sections) if each.weight == "urgent"]
    for section in [*(each for each in sections if each.weight == "normal"), *urgent]:
        _show_lines(console, section.title, [item.text for item in section.items])
        for table in section.tables:
            _show_grid(console, table)
        _show_paragraphs(console, [section.caption], apart=False)
    _show_lines(console, "", [sentences.setting(run), *sentences.reuse(run)])
    if is_brief:
        _show_paragraphs(console, [answers.the_rest(assessment)], apart=False)


def show_catalog(catalog: Catalog, releases: Sequence[str]) -> None:
    console = Console(soft_wrap=True)
    for patch in groups.in_order(catalog.patches):
        lines = [
            patch.symptom,
            f"gate: {patch.package}{patch.affects}" if patch.affects else "gate: always on",
            " ".join(["upstream:", patch.upstream_status, *patch.upstream_links]),
            f"scenarios: {', '.join(patch.scenarios)}",
        ]
        _show_lines(console, patch.id + groups.label(patch), lines)
    _show_lines(
        console,
        "Scenarios",
        [
            f"{s.id}: {s.summary}" + (f" Faulty in {s.faulty_in}." if s.faulty_in else "")
            for s in catalog.scenarios
        ],
    )
    _show_lines(console, "Pinned releases", [", ".join(releases)])


def show_cache(entries: Sequence[Entry], were_removed: bool) -> None:
    console = Console(soft_wrap=True)
    rows = [
        [f"{e.kind}/{e.name}", f"{e.megabytes:.0f}", "yes" if e.in_use else ""] for e in entries
    ]
    _show_grid(console, Grid(["removed" if were_removed else "cached", "MB", "pinned"], rows))
    total = f"{sum(entry.megabytes for entry in entries):.0f} MB, some of it shared with uv's cache"
    place = f"{'Removed from' if were_removed else 'In'} {cache_folder('')}: {total}."
    _show_lines(console, "", [place])


def _show_keep(console: Console, kept: answers.Keep) -> None:
    if kept.groups:
        _show_paragraphs(console, [f"Keep, {kept.why}:"])
        _show_paragraphs(console, answers.keep_lines(kept), apart=False, indent=_GAP)


def _show_lines(console: Console, title: str, lines: Sequence[str]) -> None:
    if not lines:
        return
    console.print()
    if title:
        console.print(Text(title, style="bold"))
    for line in lines:
        console.print(Text((_GAP if title else "") + printable(line)))


def _show_paragraphs(
    console: Console, paragraphs: Sequence[str], apart: bool = True, indent: str = ""
) -> None:
    for paragraph in filter(None, paragraphs):
        width = min(console.width, _PARAGRAPH_WIDTH)
        # An id must stay whole, to be searched for and copied.
        lines = textwrap.wrap(
            paragraph,
            width,
            subsequent_indent=indent,
            break_long_words=False,
            break_on_hyphens=False,
        )
        console.print(Text(printable("\n".join(["", *lines] if apart else lines))))


def _show_grid(console: Console, grid: Grid) -> None:
    if not grid.rows:
        return
    rows = [[printable(cell) for cell in row] for row in (grid.header, *grid.rows)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    limit = console.width if console.is_terminal else None
    if limit and sum(widths) + len(widths) - 1 <= limit < sum(widths) + len(_GAP) * len(widths[1:]):
        gap, limit = " ", None  # A tight table reads better than one that is continued below.
    else:
        gap = _GAP
    for columns in _column_groups(widths, limit):
        console.print()
        for row in rows:
            line = Text(style="bold" if row is rows[0] else "")
            for at in columns:
                line.append(row[at].ljust(widths[at]) + gap, _STYLES.get(row[at].rstrip("*")))
            line.rstrip()
            console.print(line)


def _column_groups(widths: Sequence[int], limit: int | None) -> Iterator[list[int]]:
    """Continue a wide table below itself: shortening a cell could hide a verdict."""
    group = [0]
    for column in range(1, len(widths)):
        width = sum(widths[at] + len(_GAP) for at in group) + widths[column]
        if limit is not None and width > limit and len(group) > 1:
            yield group
            group = [0]
        group.append(column)
    yield group
