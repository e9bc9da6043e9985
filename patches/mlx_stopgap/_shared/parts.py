"""Finds a reply's markers in place of the server's handler, and tells it where each part begins.

The handler has had three designs. Up to 0.31.1 it compares each response's text with the markers,
0.31.2 and 0.31.3 read a label on the response, and later releases search the text.
"""

from typing import Any

from .._core.edits import OUTERMOST, Edits, Function
from .markers import VISIBLE, Splitter, Transitions, transitions_of
from .replies import Reply, Responses, rewrite_replies
from .server import Overlay, exchange_of, mlx_server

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


def _in_parts(reply: Reply, responses: Responses) -> Responses:
    """Not a generator itself: the handler reads the context before the first response."""
    context, tokenizer = reply.context, reply.tokenizer
    transitions = transitions_of(tokenizer, calls_in_reasoning=hasattr(context, "text_sm"))
    if hasattr(context, "text_sm"):
        part = context.initial_state
        stops = () if exchange_of(reply.handler).cuts_stops else reply.arguments.stop_words
        signs = [(sign, to) for to, sign in _SIGNS.items()]
        edges = {each: [*signs, *((stop, each) for stop in stops)] for each in VISIBLE}
        context.text_sm = mlx_server().TextStateMachine(edges)
        context.initial_state = part if part in VISIBLE else "normal"
    elif _reads_labels():
        part = reply.tokenized[3]
    else:
        part = "reasoning" if _opens_reasoning(context) else "normal"
        transitions["normal"].pop(tokenizer.think_start, None)  # It cannot go back to reasoning.
        context.tool_call_start = _SIGNS["tool"]
        context.tool_call_end = context.think_end = _SIGNS["normal"]
    return _split(reply, responses, transitions, part)


def _opens_reasoning(context: Any) -> bool:
    markers = context.think_start_id, context.think_end_id
    return bool(next((t for t in reversed(context.prompt) if t in markers), -1) == markers[0])


def _split(reply: Reply, responses: Responses, transitions: Transitions, part: str) -> Responses:
    splitter = Splitter(transitions, part, lambda call: _parses(reply, call))
    part, has_labels = part if part in VISIBLE else "normal", _reads_labels()
    spellings, tokens = _tool_markers_as_tokens(reply), list[int]()
    for response in responses:
        tokens += [response.token] * (response.token is not None)
        is_certain = spellings is None or any(tokens[-len(s) :] == s for s in spellings)
        # At a stop the handler drops the response's own text, and what it has held back.
        text, response.text = (
            ("", response.text) if response.finish_reason == "stop" else (response.text, "")
        )
        pieces = splitter.feed(text, is_certain, is_last=bool(response.finish_reason))
        waiting = ""
        for to, piece in (each for each in pieces if each.part in VISIBLE):
            if to != part:
                yield _labelled(reply.filler(response, waiting, flush=True), part, has_labels)
                part, waiting = to, ""
                sign = "" if has_labels else _SIGNS[part]
                yield _labelled(reply.filler(response, sign), part, has_labels)
            waiting += piece
        if response.finish_reason != "stop":
            response.text = waiting
        elif waiting:
            yield _labelled(reply.filler(response, waiting), part, has_labels)
        yield _labelled(response, part, has_labels)


def _labelled(response: Any, part: str, has_labels: bool) -> Any:
    if has_labels:
        response.state = part
    return response


def _tool_markers_as_tokens(reply: Reply) -> list[list[int]] | None:
    """The tokens that mlx-lm itself takes for a marker. None if it takes any spelling for one."""
    if hasattr(reply.context, "text_sm"):
        return None
    markers = filter(None, [reply.tokenizer.tool_call_start, reply.tokenizer.tool_call_end])
    return [reply.tokenizer.encode(each, add_special_tokens=False) for each in markers]


def _parses(reply: Reply, call: str) -> bool:
    if not (tools := reply.handler.body.get("tools")):
        return False
    try:
        parsed = reply.tokenizer.tool_parser(call, tools)
        calls = parsed if isinstance(parsed, list) else [parsed]
        return bool(calls) and all("name" in each and "arguments" in each for each in calls)
    except Exception:
        return False
