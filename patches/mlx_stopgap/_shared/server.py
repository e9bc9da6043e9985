"""The hooks into `mlx_lm.server` that its patches share.

A patch calls `answer_errors` so that it can raise `HttpError`, and `wrap_generation` to stand
between the HTTP handler and the generation thread. Each hook runs once, however many ask for it.
"""

import importlib
import json
import weakref
from types import SimpleNamespace
from typing import Any, NamedTuple

from .._core.edits import INNERMOST, OUTERMOST, Edits, Function
from .._core.patch import Patch

SERVER = "mlx_lm.server"


def mlx_server() -> Any:
    return importlib.import_module(SERVER)


class HttpError(Exception):
    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class BadRequest(HttpError, ValueError):
    """The request is at fault. The message names the field."""

    def __init__(self, field: str, trouble: str, status: int = 400) -> None:
        super().__init__(f"{field}: {trouble}", status)


def describe(error: BaseException) -> str:
    """For a client. mlx-lm's own refusals read well without their class's name."""
    is_plain = isinstance(error, AssertionError) or type(error) is ValueError
    return str(error) if is_plain else f"{type(error).__name__}: {error}"


class Overlay:
    """Stands in for an object, with a few of its attributes replaced."""

    def __init__(self, beneath: object, /, **replaced: object) -> None:
        vars(self).update(replaced, _beneath=beneath)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._beneath, name)


class Exchange:
    """What the patches know of one request, kept here and not on mlx-lm's objects."""

    is_accepted = False  # Its body has been read and checked.
    has_sent_headers = False
    is_rewritten = False  # A patch rewrites its reply.
    cuts_stops = False  # A patch ends that reply at its stop, so the handler need not.
    marker_patch: Patch | None = None  # It has a marker count only in its context.
    text_patch: Patch | None = None  # It has markers found however tokens split them.
    fillers = 0  # Responses in that reply that stand for no token.
    has_started = False  # The generation thread has begun its reply.
    arguments: Any = None
    tokenizer: Any = None
    tokenized: Any = None  # What the server's `_tokenize` returned.
    _changed_by: tuple[str, ...] = ()

    def note_change(self, patch: Patch | None, what: str) -> None:
        """A request counts once for each patch."""
        if patch and patch.id not in self._changed_by:
            self._changed_by += (patch.id,)
            patch.note_change(what)


# By the id of a handler or a request. A request is not hashable, so it cannot be a weak key.
_exchanges: dict[int, Exchange] = {}


def exchange_of(handler_or_request: object) -> Exchange:
    return _exchanges.get(id(handler_or_request)) or _bind(handler_or_request, Exchange())


def _bind(owner: object, exchange: Exchange) -> Exchange:
    weakref.finalize(owner, _exchanges.pop, id(owner), None)
    _exchanges[id(owner)] = exchange
    return exchange


def answer_errors(edits: Edits) -> None:
    """Send an `HttpError` to the client. mlx-lm would drop the connection."""
    edits.wrap_method(mlx_server().APIHandler, "do_POST", _answer_errors, OUTERMOST)
    edits.wrap_method(mlx_server().APIHandler, "flush_headers", _note_headers_sent, OUTERMOST)


def _answer_errors(original: Function, handler: Any) -> None:
    exchange = _bind(handler, Exchange())
    try:
        original(handler)
    except HttpError as error:
        if exchange.has_sent_headers:  # A stream has begun, so the status can no longer change.
            event = json.dumps({"error": {"message": str(error)}})
            handler.wfile.write(f"data: {event}\n\n".encode())
            return
        body = json.dumps({"error": str(error)}).encode()
        handler._headers_buffer = []  # A 200 may be waiting there for its body.
        handler._set_completion_headers(error.status)
        handler.send_header("Content-Length", str(len(body)))
        handler.end_headers()
        handler.wfile.write(body)


def _note_headers_sent(original: Function, handler: Any) -> None:
    exchange_of(handler).has_sent_headers = True
    original(handler)


class Call(NamedTuple):
    """A handler's call of `ResponseGenerator.generate`."""

    handler: Any
    generator: Any
    request: Any
    arguments: Any
    options: dict[str, Any]


# Patches wrap this as they would wrap a method of mlx-lm.
_steps = SimpleNamespace(
    generate=lambda call: call.generator.generate(call.request, call.arguments, **call.options)
)


def wrap_generation(
    edits: Edits, around: Function | None = None, place: float | None = None
) -> None:
    """Route the handler's call through `around(original, call) -> (context, responses)`.

    An `HttpError` from that call keeps its status. Other callers of `generate` are not affected.
    """
    edits.wrap_method(mlx_server().APIHandler, "handle_completion", _route_generation, INNERMOST)
    if around:
        edits.wrap_method(_steps, "generate", around, place)


class _PastTheHandler(BaseException):
    """Carries an error through mlx-lm's handler, which answers any `Exception` with 404."""


def _route_generation(original: Function, handler: Any, request: Any, /, *args: Any) -> Any:
    generator = handler.response_generator

    def generate(request: Any, arguments: Any, /, **options: Any) -> Any:
        _bind(request, exchange_of(handler))
        try:
            return _steps.generate(Call(handler, generator, request, arguments, options))
        except HttpError as error:
            raise _PastTheHandler(error) from error

    handler.response_generator = Overlay(generator, generate=generate)
    try:
        return original(handler, request, *args)
    except _PastTheHandler as carrier:
        raise carrier.args[0] from None
    finally:
        handler.response_generator = generator
