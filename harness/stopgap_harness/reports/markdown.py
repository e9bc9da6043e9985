"""Markdown: a run's page, and a short answer that could be a pull request's comment."""

import re
from collections.abc import Callable, Sequence

from stopgap_harness.judging.assessment import Assessment
from stopgap_harness.reports import advice, answers, grids, lead, sentences
from stopgap_harness.reports.grids import Grid
from stopgap_harness.reports.outline import Item, Section, Span, spans_of
from stopgap_harness.reports.sections import sections_of
from stopgap_harness.system.text import printable


def to_markdown(assessment: Assessment) -> str:
    run, kept = assessment.run, answers.keep(assessment)
    blocks = [
        "# Which patches does mlx-lm still need?",
        _short_answer(lead.sections(assessment), escape).strip(),
        escape(f"{sentences.setting(run)} Started {sentences.moment(run.started)}."),
        *sentences.reuse(run),
        _table(answers.keep_table(kept)) if any(kept.groups) else "",  # If any has a kind.
        _table(grids.verdicts(assessment)),
        "\n".join(_bullet(Item(advice.sentence(assessment, id))) for id in assessment.verdicts),
        *(block for each in sections_of(assessment) if each.has_text for block in _section(each)),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _section(section: Section) -> list[str]:
    return [
        f"## {escape(section.title)}",
        "\n".join(map(_bullet, section.items)),
        *map(_table, section.tables),
        escape(section.caption),
        # An indented block has no closing fence that the log could contain.
        "\n".join(f"    {line}" for line in printable(section.log).splitlines()),
    ]


def _bullet(item: Item) -> str:
    return "- " + escape(" ".join([". ".join(filter(None, [item.text, item.more])), *item.links]))


def _table(grid: Grid) -> str:
    if not grid.rows:
        return ""
    rows = [grid.header, ["---"] * len(grid.header), *grid.rows]
    return "\n".join(f"| {' | '.join(map(escape, row))} |" for row in rows)


def to_comment(sections: Sequence[Section]) -> str:
    """The first section is the heading."""
    return f"## {_short_answer(sections, escape)}"


def to_plain_comment(sections: Sequence[Section]) -> str:
    return _short_answer(sections, lambda text: "".join(map(_plain, spans_of(text))).strip())


def _short_answer(sections: Sequence[Section], write: Callable[[str], str]) -> str:
    blocks = []
    for each in sections:
        lines = ("\n  - ".join(map(write, [item.text, *item.below])) for item in each.items)
        marked = (f"{f'{n}.' if each.is_numbered else '-'} {e}" for n, e in enumerate(lines, 1))
        blocks += [write(each.title), "\n".join(marked), write(each.caption)]
    return "\n\n".join(filter(None, blocks)) + "\n"


def escape(text: str) -> str:
    return "".join(map(_marked_up, spans_of(text))).strip()


def _marked_up(span: Span) -> str:
    text, style = _plain(span), span[1]
    # A code span cannot hold every character of a user's path.
    if style == "code" and not set(text) & set("`\\*"):
        return f"`{text}`"
    escaped = re.sub(r"[\\`*_\[\]<>|&~]", r"\\\g<0>", text)
    return f"**{escaped}**" if style == "strong" else escaped


def _plain(span: Span) -> str:
    """On one line. The spaces in a command stay as they are."""
    text, style = span
    return printable(re.sub(r"\n" if style == "code" else r"\s+", " ", text))
