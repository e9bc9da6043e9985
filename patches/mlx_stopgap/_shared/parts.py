"""Finds a reply's markers in place of the server's handler, and tells it where each part begins.

The handler has had three designs. Up to 0.31.1 it compares each response's text with the markers,
0.31.2 and 0.31.3 read a label on the response, and later releases search the text.
"""

import dataclasses
from typing import Any

from .._core.edits import OUTERMOST, Edits, Function
from .markers import VISIBLE, Splitter, transitions_of
from .replies import Reply, Responses, rewrite_replies
from .server import Overlay, exchange_of, mlx_server
from .tools import Tools

# What the handler gets in place of the markers. U+FDD0 is for a program's own use, never for text.
_SIGNS = {part: f"\ufdd0{part}" for part in VISIBLE}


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


def first_part(tokenized: Any, tokenizer: Any) -> str:
    """The part that a reply begins in. Takes what the server's `_tokenize` returned."""
    if isinstance(tokenized, tuple):
        return str(tokenized[3])
    markers = tokenizer.think_start_id, tokenizer.think_end_id
    last = next((token for token in reversed(tokenized) if token in markers), -1)
    return "reasoning" if last == markers[0] else "normal"


def _in_parts(reply: Reply, responses: Responses) -> Responses:
    """Not a generator itself: the handler reads the context before the first response."""
    context, tokenizer, exchange = reply.context, reply.tokenizer, exchange_of(reply.handler)
    searches_text, part = hasattr(context, "text_sm"), first_part(reply.tokenized, tokenizer)
    transitions = transitions_of(
        tokenizer, searches_text or (exchange.is_strict and _reads_labels())
    )
    stops = () if exchange.cuts_stops else reply.arguments.stop_words
    if searches_text:
        signs = [(sign, to) for to, sign in _SIGNS.items()]
        edges = {each: [*signs, *((stop, each) for stop in stops)] for each in VISIBLE}
        context.text_sm = mlx_server().TextStateMachine(edges)
        context.initial_state = part if part in VISIBLE else "normal"
    elif not _reads_labels():
        if stops:  # This handler leaves at a stop unannounced, and what we hold would be lost.
            return responses
        transitions["normal"].pop(tokenizer.think_start, None)  # It cannot go back to reasoning.
        context.has_thinking = part == "reasoning"
        context.tool_call_start = _SIGNS["tool"]
        context.tool_call_end = context.think_end = _SIGNS["normal"]
    if not (tools := _tools_of(reply, exchange.is_strict)):
        for each in VISIBLE:
            transitions[each] = {m: to for m, to in transitions[each].items() if to != "tool"}
    return _split(reply, responses, Splitter(transitions, part, tools, exchange.is_strict), part)


def _tools_of(reply: Reply, is_strict: bool) -> Tools:
    body, is_chat = reply.handler.body, reply.handler.object_type.startswith("chat")
    is_forbidden = is_strict and body.get("tool_choice") == "none"
    return Tools(is_chat and not is_forbidden and body.get("tools"), reply.tokenizer.tool_parser)


def _split(reply: Reply, responses: Responses, splitter: Splitter, part: str) -> Responses:
    part, has_labels = part if part in VISIBLE else "normal", _reads_labels()
    for response in _with_an_end(reply, responses):
        # At a stop the handler drops the response's own text, and what it has held back.
        text, response.text = (
            ("", response.text) if response.finish_reason == "stop" else (response.text, "")
        )
        is_stop, has_stops = response.finish_reason == "stop", any(reply.arguments.stop_words)
        is_last = is_stop or (bool(response.finish_reason) and response.token is not None)
        is_whole = reply.ends_sequence(response) or (is_stop and not has_stops)
        waiting = ""
        for to, piece in splitter.feed(text, is_last, is_whole):
            if to not in VISIBLE:
                continue
            if to != part:
                yield _labelled(reply.filler(response, waiting, flush=True), part, has_labels)
                part, waiting = to, ""
                sign = "" if has_labels else _SIGNS[part]
                yield _labelled(reply.filler(response, sign), part, has_labels)
            waiting += piece
        if response.finish_reason != "stop":
            response.text = waiting
        elif waiting:
            yield _labelled(reply.filler(response, waiting, flush=is_whole), part, has_labels)
        yield _labelled(response, part, has_labels)


def _with_an_end(reply: Reply, responses: Responses) -> Responses:
    """0.31.2 leaves out the responses that match a stop or the end token."""
    response = None
    for response in responses:
        yield response
    if response and not response.finish_reason:
        yield dataclasses.replace(reply.filler(response, ""), finish_reason="stop")


def _labelled(response: Any, part: str, has_labels: bool) -> Any:
    if has_labels:
        response.state = part
    return response
