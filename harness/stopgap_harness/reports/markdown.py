"""Assessment as a Markdown page."""

import re

from stopgap_harness.judging.assessment import Assessment
from stopgap_harness.reports import advice, answers, grids, sentences
from stopgap_harness.reports.grids import Grid
from stopgap_harness.reports.sections import Item, Section, sections_of
from stopgap_harness.system.text import printable


def to_markdown(assessment: Assessment) -> str:
    run, kept = assessment.run, answers.keep(assessment)
    blocks = [
        "# Which patches does mlx-lm still need?",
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


def bullets(title: str, lines: list[str]) -> str:
    return "\n".join([title, "", *(f"- {line}" for line in lines)]) if lines else ""


def escape(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~]", r"\\\g<0>", printable(" ".join(text.split())))
