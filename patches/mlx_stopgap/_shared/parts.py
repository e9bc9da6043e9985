"""Tells the server's handler where each part of a reply begins.

The handler has had three designs. Up to 0.31.1 it compares each response's text with the markers,
0.31.2 and 0.31.3 read a label on the response, and later releases search the text.
"""

import dataclasses
from collections.abc import Iterator
from functools import partial
from typing import Any

from .._core.edits import OUTERMOST, Edits, Function
from .divider import Divider, Ending, Notes, Piece
from .markers import VISIBLE, Transitions, searches_text, transitions_of
from .replies import Reply, Responses, first_part, has_token, rewrite_replies
from .server import Overlay, exchange_of, mlx_server
from .tools import Calls

# What the handler gets in place of the markers. No decoded text holds a lone surrogate.
_SIGNS = {part: chr(0xDC00 + number) for number, part in enumerate(VISIBLE)}


def find_markers(edits: Edits) -> None:
    """It runs once and last, whichever patches ask for it."""
    rewrite_replies(edits, _in_parts, OUTERMOST)
    if _reads_labels():
        generator = mlx_server().ResponseGenerator
        edits.wrap_method(generator, "_next_request", _keep_matched_text, OUTERMOST)


def _reads_labels() -> bool:
    return "state" in mlx_server().Response.__dataclass_fields__


def _keep_matched_text(original: Function, generator: Any, /, *args: Any, **kwargs: Any) -> Any:
    """0.31.2 and 0.31.3 erase all the text of the tokens that match, and we need it."""
    taken = original(generator, *args, **kwargs)
    if taken is None or not exchange_of(taken[1]).is_rewritten:
        return taken
    queue, exchange = taken[0], exchange_of(taken[1])

    def put(item: Any) -> None:
        if getattr(item, "match", None) and (exchange.cuts_stops or item.finish_reason != "stop"):
            item.match = None
        queue.put(item)

    return Overlay(queue, put=put), *taken[1:]


def _in_parts(reply: Reply, responses: Responses) -> Responses:
    """Not a generator itself: the handler reads the context before the first response."""
    context, tokenizer, exchange = reply.context, reply.tokenizer, exchange_of(reply.handler)
    has_stops = bool(reply.arguments.stop_words) and not exchange.cuts_stops
    if has_stops and not _reads_labels():
        return responses  # The handler searches the text for them, so that must stay as it is.
    part, transitions = first_part(reply.tokenized, tokenizer), transitions_of(tokenizer)
    if searches_text():
        signs = [(sign, to) for to, sign in _SIGNS.items()]
        context.text_sm = mlx_server().TextStateMachine(dict.fromkeys(VISIBLE, signs))
        # No probe: a response format is a module of mlx-lm's.
        context.initial_state = part if part in VISIBLE else "normal"
    elif not _reads_labels():
        # It leaves reasoning only at its end, and cannot go back.
        transitions["normal"].pop(tokenizer.think_start, None)
        transitions["reasoning"].pop(tokenizer.tool_call_start, None)
        context.has_thinking = part == "reasoning"
        context.tool_call_start = _SIGNS["tool"]
        context.tool_call_end = context.think_end = _SIGNS["normal"]
    calls = context.tool_parser = _calls_of(reply)
    notes = Notes(
        partial(exchange.note_change, exchange.marker_patch or exchange.text_patch),
        partial(exchange.note_change, exchange.text_patch),
    )
    divider = Divider(transitions, part, calls, reply.handler.stream, notes)
    return _signed(reply, _divided(reply, responses, divider, transitions, part), part)


def _calls_of(reply: Reply) -> Calls | None:
    body, is_chat = reply.handler.body, reply.handler.object_type.startswith("chat")
    if not (is_chat and body.get("tools")) or body.get("tool_choice") == "none":
        return None
    skips_a_second_opening = not (searches_text() or _reads_labels())
    skipped = reply.tokenizer.tool_call_start if skips_a_second_opening else ""
    return Calls(reply.tokenizer, body["tools"], skipped)


def _divided(
    reply: Reply, responses: Responses, divider: Divider, transitions: Transitions, part: str
) -> Iterator[tuple[Any, list[Piece]]]:
    by_text, has_labels = searches_text(), _reads_labels()
    at_a_stop: Ending = "drops it" if has_labels else "parses all"
    at_a_stop = "parses what it does not hold" if by_text else at_a_stop
    for response in _with_an_end(reply, responses):
        if not by_text:
            part = (response.state if has_labels else transitions[part].get(response.text)) or part
        is_stop = response.finish_reason == "stop"
        # At a stop the handler drops the response's own text.
        pieces = [*divider.feed("" if is_stop else response.text, None if by_text else part)]
        if is_stop or (response.finish_reason and has_token(response)):
            pieces += divider.finish(at_a_stop if is_stop else "parses all")
        yield response, pieces


def _with_an_end(reply: Reply, responses: Responses) -> Responses:
    """0.31.2 leaves out the responses that match a stop or the end token."""
    response = None
    for response in responses:
        yield response
    if response and not response.finish_reason:
        yield dataclasses.replace(reply.filler(response, ""), finish_reason="stop")


def _signed(reply: Reply, divided: Iterator[tuple[Any, list[Piece]]], part: str) -> Responses:
    # No probe: a response format is a module of mlx-lm's.
    part, has_labels = part if part in VISIBLE else "normal", _reads_labels()

    def labelled(response: Any) -> Any:
        if has_labels:
            response.state = part
        return response

    for response, pieces in divided:
        waiting: list[str] = []
        for to, text in pieces:
            if to != part:
                yield labelled(reply.filler(response, "".join(waiting)))
                part, waiting = to, []
                yield labelled(reply.filler(response, "" if has_labels else _SIGNS[part]))
            waiting.append(text)
        if response.finish_reason != "stop":
            response.text = "".join(waiting)
        elif waiting:
            yield labelled(reply.filler(response, "".join(waiting)))
        yield labelled(response)
