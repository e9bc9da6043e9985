"""Divides a reply's text into content, reasoning and tool calls, by the markers in it."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from .text_search import Needles

# The parts that a client gets. A response format can have others, such as a message's header.
VISIBLE = ("normal", "reasoning", "tool")

# By part, the markers that leave it and where each leads.
Transitions = dict[str, dict[str, str]]


class Piece(NamedTuple):
    part: str
    text: str


def transitions_of(tokenizer: Any, calls_in_reasoning: bool = False) -> Transitions:
    formats = getattr(tokenizer, "response_transitions", {})
    # A response format that leads to a call decides where calls begin.
    leads_to_calls = any(to == "tool" for edges in formats.values() for _, to in edges)
    call = {tokenizer.tool_call_start: "tool"}
    edges = {
        "normal": {tokenizer.think_start: "reasoning"} | ({} if leads_to_calls else call),
        "reasoning": {tokenizer.think_end: "normal"} | (call if calls_in_reasoning else {}),
        "tool": {tokenizer.tool_call_end: "normal"},
    }
    edges["normal"] |= dict.fromkeys(getattr(tokenizer, "structural_markers", ()), "normal")
    for part, more in formats.items():
        edges.setdefault(part, {}).update(more)
    return {part: {m: to for m, to in out.items() if m} for part, out in edges.items()}


class Splitter:
    """A tool marker that is not certain counts only if the call that it bounds can be parsed."""

    def __init__(self, transitions: Transitions, part: str, parses: Callable[[str], bool]) -> None:
        self._transitions, self._part, self._parses = transitions, part, functools.cache(parses)
        self._markers = {part: Needles(edges) for part, edges in transitions.items()}
        self._text = ""  # What has not been given out yet.
        self._certain: set[int] = set()  # Where, in that text, certain markers end.

    def feed(self, text: str, is_certain: bool, is_last: bool) -> Iterator[Piece]:
        """`is_certain` speaks of the markers that end in this text."""
        before, self._text = len(self._text), self._text + text
        if is_certain:
            self._certain.update(range(before + 1, len(self._text) + 1))
        while found := self._markers[self._part].first_in(self._text):
            yield Piece(self._part, self._take(found[0]))
            marker = self._text[: found[1] - found[0]]
            if (to := self._transitions[self._part][marker]) != "tool":
                self._take(len(marker))
                self._part = to
            elif span := self._end_of_call(marker, is_last):
                yield from self._call(marker, *span)
            else:
                return
        held_from = self._markers[self._part].settled_length(self._text)
        yield Piece(self._part, self._take(len(self._text) if is_last else held_from))

    def _call(self, marker: str, start: int, end: int) -> Iterator[Piece]:
        """`start` and `end` are those of the marker that closes it."""
        call = self._text[len(marker) : start]
        if len(marker) not in self._certain and not self._parses(call):
            yield Piece(self._part, self._take(len(marker)))
            return
        self._take(end)
        self._part = "tool" if start == end else "normal"
        yield Piece("tool", call)
        yield Piece(self._part, "")

    def _end_of_call(self, opening: str, is_last: bool) -> tuple[int, int] | None:
        """None while that is not known. An argument may hold the closing marker, or half of it."""
        closings = self._markers["tool"].all_in(self._text)
        fitting = None
        for start, end in closings:
            if fitting and opening in self._text[fitting[1] : start]:
                break
            is_whole = self._parses(self._text[len(opening) : start])
            if end in self._certain:
                return fitting if fitting and not is_whole else (start, end)
            fitting = fitting or ((start, end) if is_whole else None)
        if fitting and (is_last or opening in self._text[fitting[1] :]):
            return fitting
        return next(iter(closings), (len(self._text),) * 2) if is_last else None

    def _take(self, length: int) -> str:
        taken, self._text = self._text[:length], self._text[length:]
        self._certain = {end - length for end in self._certain if end > length}
        return taken
