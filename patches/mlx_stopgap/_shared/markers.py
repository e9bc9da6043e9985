"""Divides a reply's text into content, reasoning and tool calls, by the markers in it."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from .text_search import Needles
from .tools import Calls, Tools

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
    """A tool marker counts only around a call that can be parsed. Otherwise it is text.

    What follows a marker can decide its meaning, so text is held back until that is known.
    """

    def __init__(self, transitions: Transitions, part: str, tools: Tools, is_strict: bool) -> None:
        """With `is_strict`, a thinking marker amid the content counts only if it is closed."""
        self._transitions, self._part, self._tools = transitions, part, tools
        self._markers = {part: Needles(edges) for part, edges in transitions.items()}
        self._text = ""  # What has not been given out yet.
        self._is_strict, self._has_content, self._has_left_reasoning = is_strict, False, False

    def feed(self, text: str, is_last: bool, is_whole: bool) -> Iterator[Piece]:
        """`is_whole` says that the model ended the reply itself, and no limit or stop did."""
        self._text += text
        while self._knows_its_part(is_last):
            if not (found := self._markers[self._part].first_in(self._text)):
                settled = self._markers[self._part].settled_length(self._text)
                yield self._piece(len(self._text) if is_last else settled)
                return
            yield self._piece(found[0])
            marker = self._text[: found[1] - found[0]]
            to = self._transitions[self._part][marker]
            if to == "tool":
                if (span := self._end_of_call(marker, is_last)) is None:
                    return
                yield from self._call(marker, *span)
            elif not self._may_be_a_mention(to) or (is_last and not is_whole):
                self._text, self._part = self._text[len(marker) :], to
            elif is_last:
                yield self._piece(len(marker))
            else:
                return

    def _piece(self, length: int) -> Piece:
        taken, self._text = self._text[:length], self._text[length:]
        self._has_content |= self._part == "normal" and bool(taken.strip())
        return Piece(self._part, taken)

    def _leading(self, part: str, to: str) -> list[str]:
        return [marker for marker, goal in self._transitions[part].items() if goal == to]

    def _may_be_a_mention(self, to: str) -> bool:
        if not (
            self._is_strict and self._has_content and (self._part, to) == ("normal", "reasoning")
        ):
            return False
        return not any(marker in self._text for marker in self._leading("reasoning", "normal"))

    def _knows_its_part(self, is_last: bool) -> bool:
        """After a call amid reasoning, some models go on to close it, and some never do."""
        if self._has_left_reasoning:
            closings = self._leading("reasoning", "normal")
            found = Needles(closings + self._leading("normal", "reasoning")).first_in(self._text)
            if not (found or is_last):
                return False
            self._has_left_reasoning = False
            if found and self._text[found[0] : found[1]] in closings:
                self._part = "reasoning"
        return True

    def _call(self, opening: str, start: int, end: int) -> Iterator[Piece]:
        """`start` and `end` are those of the marker that closes it, and 0 if it is no call."""
        if not end:
            self._part = self._part if self._part in VISIBLE else "normal"
            yield self._piece(len(opening))
            return
        yield Piece("tool", self._text[len(opening) : start])
        yield Piece("normal", "")
        self._has_left_reasoning = self._part == "reasoning"
        self._text, self._part = self._text[end:], "normal"

    def _end_of_call(self, opening: str, is_last: bool) -> tuple[int, int] | None:
        """None while that is not known: until another call begins, or the reply ends."""
        text, begin = self._text, len(opening)
        if not is_last and text.find(opening, begin) < 0:
            return None
        span, calls = self._closed_call(opening)
        if not (is_last or (calls and opening in text[span[1] :])):
            return None
        if not calls and (calls := self._tools.parse(text[begin:])):
            if not self._transitions["tool"]:
                span = (begin + self._tools.length_of_calls(text[begin:]),) * 2
            elif self._tools.offers(calls):
                span = (len(text),) * 2
        # If a later opening gives the call, this one was only mentioned, or was broken off.
        for _, end in Needles([opening]).all_in(text[: span[0]])[1:]:
            later = self._tools.parse(text[end : span[0]])
            is_whole = self._transitions["tool"] and self._tools.offers(later)
            if is_whole or _arguments(later) == _arguments(calls):
                return 0, 0
        return span

    def _closed_call(self, opening: str) -> tuple[tuple[int, int], Calls | None]:
        """A closing marker does not end the call if it turns out to be part of an argument."""
        span, calls, passed = (0, 0), None, list[str]()
        for start, end in self._markers["tool"].all_in(self._text):
            if calls and opening in self._text[span[1] : start]:
                break
            longer = self._tools.parse(self._text[len(opening) : start])
            held = "".join(_arguments(longer))
            if longer and all(held.count(each) >= passed.count(each) for each in {*passed}):
                span, calls = (start, end), longer
            passed.append(self._text[start:end])
        return span, calls


def _arguments(calls: Calls | None) -> list[str]:
    return [arguments for _, arguments in calls or ()]
