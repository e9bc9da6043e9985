"""Divides a reply into content, reasoning and calls as mlx-lm does, but loses no text.

It holds text back only where mlx-lm does too: inside a call, and while a marker may be beginning.
"""

import re
from collections import deque
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Literal, NamedTuple

from .markers import VISIBLE, Transitions, Walker
from .tools import Calls

# Content, in which the reasoning that a call has interrupted may still be closed.
_AFTER_CALL = "after a call"
# What stands before and after a marker that is only mentioned.
_BEFORE_A_MENTION = (" ", "`", "'", '"')
_AFTER_A_MENTION = re.compile(r"""[`'".,:;)]* +\w""")

# What mlx-lm does with a call that is still open at the end. It may hold the start of a marker.
Ending = Literal["parses all", "parses what it does not hold", "drops it"]


class Piece(NamedTuple):
    part: str
    text: str


class _OpenCall(NamedTuple):
    came_from: str
    marker: str
    chunks: list[str]


class Notes(NamedTuple):
    """Whom to tell where the division differs from mlx-lm's."""

    marker_ignored: Callable[[str], None]
    marker_retokenized: Callable[[str], None]


class Divider:
    def __init__(
        self, transitions: Transitions, part: str, calls: Calls | None, streams: bool, notes: Notes
    ) -> None:
        """With no `calls`, a tool marker is text."""
        after_call = {
            # No witness: only a format with markers that stay in the content has one.
            m: _AFTER_CALL if to == "normal" else to
            for m, to in transitions["normal"].items()
        }
        after_call |= {m: to for m, to in transitions["reasoning"].items() if to == "normal"}
        self._walker = Walker(transitions | {_AFTER_CALL: after_call}, part)
        self._calls, self._streams, self._notes = calls, streams, notes
        self._has_closing_marker = any(m and to != "tool" for m, to in transitions["tool"].items())
        self._unread: deque[str] = deque()
        self._call = _OpenCall(part, "", [])
        self._own_part: str | None = None
        self._last_text = ""
        self._is_rereading = False  # What is unread has been taken for a call once, and was none.

    def feed(self, text: str, own_part: str | None) -> Iterator[Piece]:
        """Where mlx-lm knows markers by their tokens, `own_part` is where it stands after this."""
        if own_part == "tool" != self._own_part and self._walker.part == "tool":
            # No witness: mlx-lm's own call begins here, so the marker that it missed was text.
            self._unread += [*self._call.chunks, self._walker.release()]
            yield from self._as_text(self._call.came_from, self._call.marker)
        self._own_part, self._is_rereading = own_part, False
        self._unread.append(text)
        yield from self._read_on()
        if self._streams and own_part == "normal":  # 0.31.2 leaves a call that has no closing.
            yield from self._end_open_call("drops it")

    def finish(self, ending: Ending) -> Iterator[Piece]:
        yield from self._end_open_call(ending)
        yield from self._text(self._walker.part, self._walker.release())

    def _end_open_call(self, ending: Ending) -> Iterator[Piece]:
        while self._walker.part == "tool":
            if ending != "parses what it does not hold":
                self._call.chunks.append(self._walker.release())
            may_be_a_call = any(self._call.chunks)
            if ending == "drops it":
                self._notes.marker_ignored("a call that was still open at the end was kept")
                may_be_a_call &= not self._has_closing_marker
            self._walker.part = "normal"
            yield from self._close(self._walker.release(), may_be_a_call)
            yield from self._read_on()

    def _read_on(self) -> Iterator[Piece]:
        while self._unread:
            part = self._walker.part
            text, marker, rest = self._walker.step(self._unread.popleft())
            if rest:
                self._unread.appendleft(rest)
            if part != "tool":
                yield from self._text(part, text)
            elif text:
                self._call.chunks.append(text)
            if self._walker.part != part:
                yield from self._leave(part, marker, shares_a_token=bool(text))

    def _leave(self, part: str, marker: str, shares_a_token: bool) -> Iterator[Piece]:
        to = self._walker.part
        is_missed = self._own_part not in (None, to) and not self._is_rereading
        # No witness: to mlx-lm this is part of an argument, and so it stays.
        if part == "tool" and is_missed and self._own_part == "tool":
            self._walker.part = "tool"
            self._call.chunks.append(marker)
        elif self._is_text(part, to, is_missed):
            yield from self._as_text(part, marker)
        else:
            if is_missed or shares_a_token:
                self._notes.marker_retokenized("a marker was found inside other tokens")
            if to == "tool":
                self._call = _OpenCall(part, marker, [])
            elif part == "tool":
                yield from self._close(marker)
            elif (part, to) == (_AFTER_CALL, "normal"):
                self._notes.marker_ignored("the end of reasoning was kept out of the content")

    def _is_text(self, part: str, to: str, is_missed: bool) -> bool:
        if to != "tool":
            return is_missed and part != "tool" and self._last_text.endswith(_BEFORE_A_MENTION)
        if self._calls is None:
            if not is_missed:
                self._notes.marker_ignored("a tool marker was text, as the request allows no call")
            return True
        if self._is_rereading:
            ahead = "".join(islice(self._unread, 8))
            return part == "reasoning" or bool(_AFTER_A_MENTION.match(ahead))
        # mlx-lm goes on streaming there, and a call might never close.
        return is_missed and (self._streams or part == "reasoning")

    def _close(self, closing: str, may_be_a_call: bool = True) -> Iterator[Piece]:
        came_from, opening, chunks = self._call
        text = "".join(chunks)
        if self._calls and may_be_a_call and (length := self._calls.take(text)) is not None:
            if text[length:]:
                self._notes.marker_ignored("the text after a call was kept")
                self._unread.appendleft(text[length:])
            yield Piece("tool", text[:length])
            yield Piece("normal", "")
            if came_from in ("reasoning", _AFTER_CALL):
                self._walker.part = _AFTER_CALL
        elif self._is_rereading:
            yield from self._as_text(came_from, opening + text + closing)
        else:
            # The marker may have been a mention, with reasoning's end or a real call after it.
            self._notes.marker_ignored("a call that could not be parsed came back as text")
            self._walker.part, self._is_rereading = came_from, True
            self._unread.extendleft(reversed([opening, *chunks, closing]))

    def _as_text(self, part: str, text: str) -> Iterator[Piece]:
        # No witness: only a response format has other parts, and text there is not shown.
        self._walker.part = part if part in (*VISIBLE, _AFTER_CALL) else "normal"
        return self._text(self._walker.part, text)

    def _text(self, part: str, text: str) -> Iterator[Piece]:
        part = "normal" if part == _AFTER_CALL else part
        if text and part in VISIBLE:
            self._last_text = text
            yield Piece(part, text)
