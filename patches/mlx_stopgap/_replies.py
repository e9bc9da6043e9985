"""Lets a patch rewrite the per-token responses on their way to the server's HTTP handler."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from mlx_stopgap._edits import Edits, Function
from mlx_stopgap._server import Overlay, mlx_server

Responses = Iterator[Any]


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
        self.handler.stopgap_fillers += 1
        reason = "length" if flush else None
        return dataclasses.replace(like, text=text, token=None, finish_reason=reason)

    def ends_sequence(self, response: Any) -> bool:
        return response.token in self.tokenizer.eos_token_ids

    def flushed(self, last: Any) -> Responses:
        """The handler throws away the text of a response that stops, and all that it holds."""
        if last.finish_reason == "stop":
            yield self.filler(last, last.text, flush=True)
            last.text = ""
        yield last


def rewrite_replies(edits: Edits, rewrite: Callable[[Reply, Responses], Responses]) -> None:
    """Other callers of `ResponseGenerator.generate` keep getting mlx-lm's own responses."""
    server = mlx_server()

    def handle(original: Function, handler: Any, request: Any, /, *args: Any) -> Any:
        generator = handler.response_generator

        def generate(request: Any, arguments: Any, /, **kwargs: Any) -> tuple[Any, Responses]:
            context, responses = generator.generate(request, arguments, **kwargs)
            reply = Reply(handler, arguments, context, *request.stopgap_tokenized)
            return context, rewrite(reply, responses)

        handler.stopgap_fillers, request.stopgap_is_rewritten = 0, True
        handler.response_generator = Overlay(generator, generate=generate)
        try:
            return original(handler, request, *args)
        finally:
            handler.response_generator = generator

    edits.wrap_method(server.ResponseGenerator, "_tokenize", _remember_tokenizer)
    edits.wrap_method(server.APIHandler, "handle_completion", handle)
    edits.wrap_method(server.APIHandler, "generate_response", _without_fillers)
    edits.wrap_method(server.APIHandler, "completion_usage_response", _without_fillers)


def _remember_tokenizer(
    original: Function, generator: Any, tokenizer: Any, request: Any, /, *args: Any
) -> Any:
    # By the time the handler asks, the server may have loaded another model.
    tokenized = original(generator, tokenizer, request, *args)
    request.stopgap_tokenized = tokenizer, tokenized
    return tokenized


def _without_fillers(original: Function, handler: Any, /, *args: Any, **kwargs: Any) -> Any:
    if None in (tokens := kwargs.get("tokens") or ()):
        for name in ("tokens", "token_logprobs", "top_tokens"):
            pairs = zip(tokens, kwargs.get(name) or (), strict=False)
            kwargs[name] = [value for token, value in pairs if token is not None]
    packet = original(handler, *args, **kwargs)
    if "usage" in packet:
        # Taken, so that the next patch's wrapper does not subtract them again.
        fillers = vars(handler).pop("stopgap_fillers", 0)
        packet["usage"]["completion_tokens"] -= fillers
        packet["usage"]["total_tokens"] -= fillers
    return packet
