"""The tree of sections that an answer is made of. It holds plain text, which each format draws."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, Self

from stopgap_harness.reports.charts import Chart
from stopgap_harness.reports.grids import Grid

Span = tuple[str, Literal["plain", "code", "strong"]]


class Marked(str):
    """Text of which a format may show some spans as code, or in bold."""

    spans: Sequence[Span]

    def __new__(cls, spans: Sequence[Span]) -> Self:
        marked = super().__new__(cls, "".join(text for text, _ in spans))
        marked.spans = spans
        return marked


def code(text: str) -> Marked:
    return Marked([(text, "code")])


def strong(text: str) -> Marked:
    return Marked([(text, "strong")])


def joined(*texts: str) -> Marked:
    """Keeps the marks, which an f-string would lose."""
    return Marked([span for text in texts for span in spans_of(text)])


def spans_of(text: str) -> Sequence[Span]:
    return text.spans if isinstance(text, Marked) else [(text, "plain")]


@dataclass(frozen=True)
class Item:
    """A line of a list. A run's terminal output has room for its text only."""

    text: str
    more: str = ""
    links: Sequence[str] = ()
    below: Sequence[str] = ()  # A list within the list.


@dataclass(frozen=True)
class Section:
    title: str
    items: Sequence[Item] = ()
    tables: Sequence[Grid] = ()
    caption: str = ""  # Of the tables or the charts, or a paragraph by itself.
    charts: Sequence[Chart] = ()  # Only the page draws them.
    log: str = ""
    # What is urgent heads the page and ends the terminal's output. A detail is folded on the
    # page, and left out on the terminal.
    weight: Literal["urgent", "normal", "detail"] = "normal"
    is_numbered: bool = False  # Its items are in an order that matters.
    is_long: bool = False  # Left out where the answer must fit one screen.

    @property
    def has_text(self) -> bool:
        return bool(self.items or self.log or any(table.rows for table in self.tables))


def items(lines: Iterable[str]) -> list[Item]:
    return [*map(Item, lines)]


def listing(title: str, lines: Iterable[str | Item], if_none: str = "") -> Section:
    found = [line if isinstance(line, Item) else Item(line) for line in lines]
    return Section(title, found) if found else paragraph(if_none)


def paragraph(text: str) -> Section:
    return Section("", caption=text)
