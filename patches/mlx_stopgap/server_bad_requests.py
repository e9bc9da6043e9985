"""Keep one request from ending generation for the others.

All requests share one generation thread, and nothing catches what a request raises there. So each
is checked before it joins a batch, and refused with a 4xx that names its field. If the thread fails
all the same, the requests under way get a 500 and generation starts again.
"""

import importlib
import json
import logging
import weakref
from typing import Any

from packaging.specifiers import SpecifierSet

from mlx_stopgap import _request_checks as checks
from mlx_stopgap._edits import Edits, Function
from mlx_stopgap._patch import Patch
from mlx_stopgap._server import SERVER, BadRequest, Overlay, mlx_server, send_error


class _Refusal(BaseException):
    """Carries an error past the handler, which would answer any `Exception` with 404."""


def install(edits: Edits) -> None:
    server = mlx_server()
    handler, generator = server.APIHandler, server.ResponseGenerator
    edits.wrap_method(handler, "do_POST", _always_answer)
    edits.wrap_method(handler, "flush_headers", _note_answered)
    edits.wrap_method(handler, "validate_model_parameters", _check_fields)
    edits.wrap_method(handler, "handle_text_completions", _blaming("prompt"))
    edits.wrap_method(handler, "handle_chat_completions", _blaming("messages"))
    edits.wrap_method(handler, "handle_completion", _keep_statuses)
    edits.wrap_method(generator, "_tokenize", _admit)
    edits.wrap_method(generator, "_next_request", _note_under_way)
    edits.wrap_method(generator, "_generate", _start_again_after_failure)
    detokenizer = importlib.import_module("mlx_lm.tokenizer_utils").SPMStreamingDetokenizer
    edits.wrap_method(detokenizer, "add_token", _skip_padding)


def _always_answer(original: Function, handler: Any) -> None:
    handler.stopgap_answered = handler.stopgap_accepted = False
    try:
        try:
            original(handler)
        except _Refusal as refusal:
            raise refusal.args[0] from None
    except ConnectionError:
        raise  # The client has gone.
    except BadRequest as error:
        send_error(handler, error.status, str(error))
    except Exception as error:
        if not handler.stopgap_accepted:
            send_error(handler, 400, f"request body: {_describe(error)}")
            return
        logging.exception("mlx_stopgap: a reply failed")
        if handler.stopgap_answered:
            event = json.dumps({"error": {"message": _describe(error)}})
            handler.wfile.write(f"data: {event}\n\n".encode())
        else:
            send_error(handler, 500, _describe(error))


def _note_answered(original: Function, handler: Any) -> None:
    handler.stopgap_answered = True
    original(handler)


def _check_fields(original: Function, handler: Any) -> None:
    checks.check_fields(handler.body)
    original(handler)
    if handler.stream_options is not None:
        handler.stream_options.setdefault("include_usage", False)


def _blaming(field: str) -> Function:
    def read_request(original: Function, handler: Any) -> Any:
        try:
            return original(handler)
        except Exception as error:
            raise BadRequest(field, _describe(error)) from error

    return read_request


def _keep_statuses(original: Function, handler: Any, request: Any, stop_words: list[str]) -> Any:
    generator = handler.response_generator

    def generate(*args: Any, **kwargs: Any) -> Any:
        try:
            return generator.generate(*args, **kwargs)
        except (BadRequest, _GenerationFailed) as error:
            raise _Refusal(error) from error
        except Exception as error:  # All that is left is loading.
            named = [field for field in ("draft_model", "adapters") if handler.body.get(field)]
            blame = BadRequest(" or ".join(["model", *named]), _describe(error), status=404)
            raise _Refusal(blame) from error

    handler.stopgap_accepted = True
    handler.response_generator = Overlay(generator, generate=generate)
    try:
        # On 0.31.2 and 0.31.3 an empty stop would match at once.
        return original(handler, request, [word for word in stop_words if word])
    finally:
        handler.response_generator = generator


def _admit(original: Function, generator: Any, tokenizer: Any, request: Any, *args: Any) -> Any:
    """Runs in the generation thread, at the one place where an error goes to its own request."""
    field = "messages" if request.request_type == "chat" else "prompt"
    arguments = request.stopgap_arguments
    if request.request_type == "chat":
        field += " or tools" * bool(request.tools)
        field += " or chat_template_kwargs" * bool(arguments.chat_template_kwargs)
    try:
        tokenized = original(generator, tokenizer, request, *args)
    except Exception as error:
        raise BadRequest(field, _describe(error)) from error
    prompt = tokenized[0] if isinstance(tokenized, tuple) else tokenized
    if not (isinstance(prompt, list) and prompt and isinstance(prompt[0], int)):
        raise BadRequest(field, "must come to one text of at least one token")
    vocabulary = checks.vocabulary_size(generator.model_provider.model, tokenizer)
    checks.check_against_model(arguments, vocabulary)
    if arguments.sampling.temperature:
        _try_sampler(arguments, tokenizer, vocabulary)
    return tokenized


def _try_sampler(arguments: Any, tokenizer: Any, vocabulary: int) -> None:
    """Samplers check their settings on first use. Nothing is computed here: MLX is lazy."""
    mx = importlib.import_module("mlx.core")
    try:
        mlx_server()._make_sampler(arguments, tokenizer)(mx.zeros((1, vocabulary)))
    except Exception as error:
        used = [name for name, value in vars(arguments.sampling).items() if value]
        raise BadRequest(" or ".join(used), _describe(error)) from error


def _skip_padding(original: Function, detokenizer: Any, token: int) -> None:
    """A model may have more rows than its tokenizer has tokens, and a hot sampler finds them."""
    if token < len(detokenizer.tokenmap):
        original(detokenizer, token)


class _GenerationFailed(RuntimeError):
    pass


def _note_under_way(original: Function, generator: Any, /, *args: Any, **kwargs: Any) -> Any:
    taken = original(generator, *args, **kwargs)
    if taken is not None:
        queue, request, request.stopgap_arguments = taken
        vars(generator).setdefault("stopgap_under_way", weakref.WeakSet()).add(queue)
    return taken


def _start_again_after_failure(original: Function, generator: Any) -> None:
    while True:
        try:
            original(generator)
            return
        except Exception as error:
            under_way = vars(generator).pop("stopgap_under_way", None)
            # With no request to blame it would only fail again, and ranks cannot restart alone.
            if under_way is None or generator._is_distributed:
                raise
            logging.exception("mlx_stopgap: generation failed, and starts again")
            for queue in under_way:
                queue.put(_GenerationFailed(f"generation failed: {_describe(error)}"))


def _describe(error: BaseException) -> str:
    plain = isinstance(error, _GenerationFailed | AssertionError) or type(error) is ValueError
    return str(error) if plain else f"{type(error).__name__}: {error}"


def probe() -> bool:
    from mlx_stopgap._probing_server import Server

    server = Server()
    wrong = {"prompt": "", "top_k": 10**6, "stop": 5, "logit_bias": {"1": None}, "seed": 2**70}
    for field, value in wrong.items():
        request: dict[str, Any] = {"prompt": "a", "temperature": 1, field: value}
        answer = server.ask(**request)
        if answer.status // 100 != 4 or field not in answer.text:
            return True
    return False


PATCH = Patch(
    id="server-bad-requests",
    symptom=(
        "One wrong request, such as an empty prompt or a top_k above the vocabulary size, ends "
        "generation for everyone."
    ),
    affects=SpecifierSet(">=0.30.7"),
    upstream_status="proposed",
    upstream_links=(
        "https://github.com/ml-explore/mlx-lm/issues/1505",
        "https://github.com/ml-explore/mlx-lm/pull/1513",
    ),
    scenarios=(
        "server-survives-bad-request",
        "server-names-bad-field",
        "server-survives-failed-step",
        "server-survives-padding-token",
    ),
    install=install,
    probe=probe,
    waits_for=SERVER,
)
