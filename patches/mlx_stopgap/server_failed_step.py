"""Start generation again after a step that raises.

An exception in the generation thread ends it, and the server then serves nobody. With this patch
the requests under way get a 500, and later ones are served. After a failure, `/health` says
whether the server can still generate.
"""

import importlib
import json
import logging
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from packaging.specifiers import SpecifierSet

from ._core.edits import Edits, Function
from ._core.patch import Patch
from ._shared.health import Health
from ._shared.server import (
    SERVER,
    Call,
    HttpError,
    answer_errors,
    describe,
    exchange_of,
    mlx_server,
    wrap_generation,
)

_DEFAULT = "default_model"

# For each generator, the queues of the requests that it has taken and not yet finished.
_under_way: WeakKeyDictionary[Any, WeakSet[Any]] = WeakKeyDictionary()
_last_served: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()  # The model of a whole reply.
_health: WeakKeyDictionary[Any, Health] = WeakKeyDictionary()


def install(edits: Edits) -> None:
    handler, generator = mlx_server().APIHandler, mlx_server().ResponseGenerator
    answer_errors(edits)
    wrap_generation(edits, _note_start)
    edits.wrap_method(handler, "handle_completion", _answer_failure)
    edits.wrap_method(handler, "handle_health_check", _report_health)
    edits.wrap_method(generator, "_next_request", _note_under_way)
    edits.wrap_method(generator, "_generate", _start_again_after_failure)


def _note_start(original: Function, call: Call) -> Any:
    started = original(call)
    exchange = exchange_of(call.handler)
    exchange.has_started, exchange.arguments = True, call.arguments
    return started


def _answer_failure(original: Function, handler: Any, request: Any, /, *args: Any) -> None:
    generator, exchange = handler.response_generator, exchange_of(handler)
    try:
        original(handler, request, *args)
    except ConnectionError:
        raise
    except Exception as error:
        if exchange.has_started:
            _doubt_health(generator, request, exchange.arguments, error)
        if isinstance(error, HttpError):
            raise
        logging.exception("mlx_stopgap: a reply failed")
        PATCH.note_change("a client was told that its reply had failed")
        raise HttpError(describe(error), 500) from error
    if exchange.has_started:
        _health.pop(generator, None)
        _last_served[generator] = exchange.arguments.model


def _doubt_health(generator: Any, request: Any, arguments: Any, error: Exception) -> None:
    """A request may name a model, a draft or an adapter that is broken, while others work."""
    usual = [_last_served[generator]] if generator in _last_served else []
    default = replace(arguments.model, model=_DEFAULT, draft=_DEFAULT, adapter=None)
    if generator.cli_args.model and default not in usual:  # No probe: only /health shows it.
        usual.append(default)
    has_ended_generation = isinstance(error, HttpError)
    # No probe: only /health shows it.
    if (usual or has_ended_generation) and getattr(_health.get(generator), "has_passed", True):
        _health[generator] = Health(request, arguments, usual)


# No probe: /health waits for a thread that generates.
def _report_health(original: Function, handler: Any) -> None:
    generator = handler.response_generator
    health = _health.get(generator)
    if generator._generation_thread.is_alive() and (not health or health.check(generator)):
        original(handler)
        return
    handler._set_completion_headers(503)
    handler.end_headers()
    handler.wfile.write(json.dumps({"status": "unavailable"}).encode())


def _note_under_way(original: Function, generator: Any, /, *args: Any, **kwargs: Any) -> Any:
    if taken := original(generator, *args, **kwargs):
        _under_way.setdefault(generator, WeakSet()).add(taken[0])
    return taken


def _start_again_after_failure(original: Function, generator: Any) -> None:
    while True:
        try:
            original(generator)
            return  # No witness: the server is shutting down.
        except (Exception, SystemExit) as error:
            queues = _under_way.pop(generator, None)
            # A failure before any request would only repeat. And one rank of a distributed server
            # cannot start again without the others.
            if queues is None or generator._is_distributed:
                raise
            logging.exception("mlx_stopgap: generation failed, and starts again")
            PATCH.note_change("generation started again after a failure")
            for queue in queues:
                queue.put(HttpError(f"generation failed: {describe(error)}", 500))


def probe() -> bool:
    from ._probes.server import NO_ANSWER, WAYS, Server, on_a_server
    from ._probes.vocabulary import IDS, PADDING

    def is_ended_by_a_step(server: Server) -> bool:
        # "!" fails in prefill, "j" at the first token, and "k" in decoding.
        cases = zip("!kjk", [RuntimeError, MemoryError, ValueError, IndexError], WAYS, strict=True)
        # The stream that fails in prefill comes first, while no cache holds its prompt.
        first, last = ("!", RuntimeError, WAYS[2]), ("j", RuntimeError, WAYS[2])
        for token, error, way in [first, *cases, ("k", TypeError, WAYS[0]), last]:

            def fail(inputs: Any, id: int = IDS[token], error: type[Exception] = error) -> None:
                if id in inputs.flatten().tolist():
                    raise error

            server.model.on_input = fail
            if server.ask("!j", **way).status in (NO_ANSWER, 200):
                return True
        # One neighbour shares the batch, and one waits for it to empty. Each must be told.
        server.requests.followers = [{}, {"seed": 1}]
        if server.ask("!j").status == NO_ANSWER:
            return True
        for replies in server.requests.their_queues:
            if not any(isinstance(each, Exception) for each in replies.queue):
                return True
        server.requests.followers = []
        # A step can also fail after its forward pass: in the detokenizer, and in the sampler.
        if server.ask("h").status == NO_ANSWER:
            return True
        server.model.logits = server.model.logits[:, :0]
        return server.ask("a").status == NO_ANSWER

    detokenizer = importlib.import_module("mlx_lm.tokenizer_utils").SPMStreamingDetokenizer
    return on_a_server(is_ended_by_a_step, padding=PADDING, detokenizer_class=detokenizer)


PATCH = Patch(
    id="server-failed-step",
    kind="crash",
    needed_by="any mlx_lm.server",
    symptom="One forward pass that raises ends generation for everyone, until a restart.",
    affects=SpecifierSet(">=0.30.7"),
    upstream_status="proposed",
    upstream_links=(
        "https://github.com/ml-explore/mlx-lm/issues/1505",
        "https://github.com/ml-explore/mlx-lm/pull/1513",
    ),
    scenarios=(
        "server-survives-failed-step",
        "server-reports-failed-step",
        "server-health-failed-step",
        "server-health-recovers",
    ),
    install=install,
    probe=probe,
    waits_for=SERVER,
)
