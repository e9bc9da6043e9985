"""Lets a patch rewrite the per-token responses on their way to the server's HTTP handler."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from .._core.edits import INNERMOST, OUTERMOST, Edits, Function
from .._core.patch import Patch
from .server import Call, exchange_of, mlx_server, wrap_generation

Responses = Iterator[Any]


class _NoToken(int):
    """It is some valid id all the same, since a later handler may look each one up."""


def has_token(response: Any) -> bool:
    return not isinstance(response.token, _NoToken)


class Reply(NamedTuple):
    """One reply in the making."""

    handler: Any
    arguments: Any
    context: Any
    tokenizer: Any
    tokenized: Any  # What the server's `_tokenize` returned.

    def filler(self, like: Any, text: str, *, flush: bool = False) -> Any:
        """A response that carries text but no token, and is left out of usage and logprobs.

        With `flush`, the handler lets go of any text that it holds back. It does that only at
        the length limit, and the real finish reason comes later and overwrites this one.
        """
        exchange_of(self.handler).fillers += 1
        reason = "length" if flush else None
        token = next(id for id in itertools.count() if id not in self.tokenizer.eos_token_ids)
        return dataclasses.replace(like, text=text, token=_NoToken(token), finish_reason=reason)

    def ends_sequence(self, response: Any) -> bool:
        return response.token in self.tokenizer.eos_token_ids

    def text_first(self, last: Any, *, flush: bool) -> Responses:
        """Send the last text first: at a stop, the handler discards that of the response."""
        if last.finish_reason == "stop":
            yield self.filler(last, last.text, flush=flush)
            last.text = ""
        yield last

    def note_change(self, patch: Patch, what: str) -> None:
        exchange_of(self.handler).note_change(patch, what)


def first_part(tokenized: Any, tokenizer: Any) -> str:
    """The part that a reply begins in. Takes what the server's `_tokenize` returned."""
    if isinstance(tokenized, tuple):
        return str(tokenized[3])
    markers = tokenizer.think_start_id, tokenizer.think_end_id
    last = next((token for token in reversed(tokenized) if token in markers), -1)
    return "reasoning" if last == markers[0] else "normal"


Rewrite = Callable[[Reply, Responses], Responses]


def rewrite_replies(
    edits: Edits, rewrite: Rewrite, place: float | None = None, cuts_stops: bool = False
) -> None:
    """Pass each reply's responses through `rewrite`, after those of patches earlier in order."""
    server = mlx_server()
    wrap_generation(edits, _rewriting(rewrite, cuts_stops), place)
    edits.wrap_method(server.ResponseGenerator, "_tokenize", _note_tokenizer, INNERMOST)
    for name in ("generate_response", "completion_usage_response"):
        edits.wrap_method(server.APIHandler, name, _without_fillers, OUTERMOST)


@functools.cache  # The same rewrite gives the same wrapper, which then runs only once.
def _rewriting(rewrite: Rewrite, cuts_stops: bool) -> Function:
    @functools.wraps(rewrite)
    def generate(original: Function, call: Call) -> tuple[Any, Responses]:
        exchange = exchange_of(call.request)
        exchange.is_rewritten, exchange.fillers = True, 0
        exchange.cuts_stops |= cuts_stops
        context, responses = original(call)
        reply = Reply(call.handler, call.arguments, context, exchange.tokenizer, exchange.tokenized)
        return context, rewrite(reply, responses)

    return generate


def _note_tokenizer(
    original: Function, generator: Any, tokenizer: Any, request: Any, /, *args: Any
) -> Any:
    # Noted now, because the server may have loaded another model by the time the reply is read.
    exchange = exchange_of(request)
    exchange.tokenizer = tokenizer
    exchange.tokenized = original(generator, tokenizer, request, *args)
    return exchange.tokenized


def _without_fillers(original: Function, handler: Any, /, *args: Any, **kwargs: Any) -> Any:
    if _NoToken in map(type, tokens := kwargs.get("tokens") or ()):
        for name in ("tokens", "token_logprobs", "top_tokens"):
            pairs = zip(tokens, kwargs.get(name) or (), strict=False)
            kwargs[name] = [value for token, value in pairs if type(token) is not _NoToken]
    packet = original(handler, *args, **kwargs)
    if "usage" in packet:
        for name in ("completion_tokens", "total_tokens"):
            packet["usage"][name] -= exchange_of(handler).fillers
    return packet
