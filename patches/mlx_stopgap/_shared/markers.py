"""Follows a reply from part to part, by the markers that mlx-lm obeys."""

from collections.abc import Iterable, Iterator
from typing import Any

from .server import mlx_server
from .text_search import Needles

# The parts that a client gets. A response format can have others, such as a message's header.
VISIBLE = ("normal", "reasoning", "tool")

# By part, the markers that leave it and where each leads.
Transitions = dict[str, dict[str, str]]


def searches_text() -> bool:
    """Whether mlx-lm finds markers in the text. Up to 0.31.3 it knows them by their tokens."""
    return hasattr(mlx_server(), "make_text_state_machine")


def transitions_of(tokenizer: Any, stops: Iterable[str] = ()) -> Transitions:
    """A stop is a marker that leads nowhere: mlx-lm only takes it out of the text."""
    if searches_text():
        states = mlx_server().make_text_state_machine(tokenizer)._states
        edges = {
            part: {"".join(marker): goals[index] for marker, index in _matches_in(trie)}
            for part, (trie, goals) in states.items()
        }
    else:
        call = {tokenizer.tool_call_start: "tool"}
        edges = {
            "normal": {tokenizer.think_start: "reasoning"} | call,
            "reasoning": {tokenizer.think_end: "normal"} | call,
            "tool": {tokenizer.tool_call_end: "normal"},
        }
    return {part: edges.get(part, {}) | dict.fromkeys(stops, part) for part in {*VISIBLE, *edges}}


def _matches_in(trie: dict[str, Any]) -> Iterator[Any]:
    for key, value in trie.items():
        if key == "__match__":
            yield value
        elif len(key) == 1:
            yield from _matches_in(value)


class Walker:
    def __init__(self, transitions: Transitions, part: str) -> None:
        self._transitions = transitions
        self._markers = {part: Needles(edges) for part, edges in transitions.items()}
        self.part = part
        self.held = ""  # It may be the start of a marker.

    def step(self, text: str) -> tuple[str, str, str]:
        """Read up to the first marker. Returns the text before it, the marker, and the rest."""
        text, markers = self.release() + text, self._markers[self.part]
        if markers.cannot_start_in(text):
            return text, "", ""
        if found := markers.first_in(text):
            start, end = found
            self.part = self._transitions[self.part][text[start:end]]
            return text[:start], text[start:end], text[end:]
        settled = markers.settled_length(text)
        self.held = text[settled:]
        return text[:settled], "", ""

    def release(self) -> str:
        held, self.held = self.held, ""
        return held
