"""Refuse a wrong request before it can end generation for the others.

All requests share one generation thread, and nothing catches what a request raises there. So each
is checked before it joins a batch, and refused with a 4xx that names its field.
"""

import importlib
from typing import Any

from packaging.specifiers import SpecifierSet

from ._core.edits import Edits, Function
from ._core.patch import Patch
from ._shared import request_checks as checks
from ._shared.server import (
    SERVER,
    BadRequest,
    Call,
    HttpError,
    answer_errors,
    describe,
    exchange_of,
    mlx_server,
    wrap_generation,
)

_REFUSED = "a wrong request was refused, with the name of its field"


def install(edits: Edits) -> None:
    handler, generator = mlx_server().APIHandler, mlx_server().ResponseGenerator
    answer_errors(edits)
    edits.wrap_method(handler, "do_POST", _blame_the_body)
    edits.wrap_method(handler, "validate_model_parameters", _check_fields)
    edits.wrap_method(handler, "handle_chat_completions", _blame_the_messages)
    edits.wrap_method(handler, "handle_completion", _accept)
    wrap_generation(edits, _blame_the_model)
    edits.wrap_method(mlx_server().ModelProvider, "load", _without_exiting)
    edits.wrap_method(generator, "_next_request", _note_arguments)
    edits.wrap_method(generator, "_tokenize", _check_against_model)


def _refusal(field: str, trouble: str) -> BadRequest:
    PATCH.note_change(_REFUSED)
    return BadRequest(field, trouble)


def _checked(check: Function, /, *args: Any) -> Any:
    try:
        return check(*args)
    except BadRequest:
        PATCH.note_change(_REFUSED)
        raise


def _blame_the_body(original: Function, handler: Any) -> None:
    try:
        original(handler)
    except (ConnectionError, HttpError):
        raise
    except Exception as error:
        if exchange_of(handler).is_accepted:
            raise
        raise _refusal("request body", describe(error)) from error


def _check_fields(original: Function, handler: Any) -> None:
    _checked(checks.check_fields, handler.body)
    original(handler)
    if handler.stream:
        given = handler.stream_options
        handler.stream_options = _checked(checks.stream_options, given)
        if handler.stream_options != given:
            PATCH.note_change("stream_options lacked include_usage, and the stream still ended")


def _blame_the_messages(original: Function, handler: Any) -> Any:
    try:
        return original(handler)
    except Exception as error:
        raise _refusal("messages", describe(error)) from error


def _accept(original: Function, handler: Any, request: Any, stop_words: list[str]) -> Any:
    exchange_of(handler).is_accepted = True
    # On 0.31.2 and 0.31.3, which have this class, an empty stop would match at once.
    if "" in stop_words and hasattr(mlx_server(), "SequenceStateMachine"):
        PATCH.note_change("an empty stop was ignored")
    return original(handler, request, [word for word in stop_words if word])


def _blame_the_model(original: Function, call: Call) -> Any:
    try:
        return original(call)
    except HttpError:
        raise
    except Exception as error:  # The request was valid, so the model failed to load.
        named = [field for field in ("draft_model", "adapters") if call.handler.body.get(field)]
        raise BadRequest(" or ".join(["model", *named]), describe(error), status=404) from error


def _without_exiting(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    """A model's module may exit for lack of a package, and the server catches only errors."""
    try:
        return original(*args, **kwargs)
    except SystemExit as error:
        PATCH.note_change("a model that calls sys.exit as it loads was refused")
        raise ValueError("it calls sys.exit as it loads; the server's output says why") from error


def _note_arguments(original: Function, generator: Any, /, *args: Any, **kwargs: Any) -> Any:
    if taken := original(generator, *args, **kwargs):
        _, request, arguments = taken
        exchange_of(request).arguments = arguments
    return taken


def _check_against_model(
    original: Function, generator: Any, tokenizer: Any, request: Any, *args: Any
) -> Any:
    """`_tokenize` is the one step in the generation thread whose errors go to their own request."""
    if (arguments := exchange_of(request).arguments) is None:  # It was taken during apply().
        return original(generator, tokenizer, request, *args)
    try:
        tokenized = original(generator, tokenizer, request, *args)
    except Exception as error:
        # No witness: mlx-lm refuses this too, only with a 404.
        raise _refusal(_prompt_fields(request, arguments), describe(error)) from error
    prompt = tokenized[0] if isinstance(tokenized, tuple) else tokenized
    if not (isinstance(prompt, list) and prompt and isinstance(prompt[0], int)):
        trouble = "must come to one text of at least one token"
        raise _refusal(_prompt_fields(request, arguments), trouble)
    # 0.31.1 reads this outside `_tokenize`, and not every chat template does.
    if request.request_type == "chat" and "role" not in request.messages[-1]:
        raise _refusal("messages", "the last one must have a role")
    vocabulary = checks.vocabulary_size(generator.model_provider.model, tokenizer)
    _checked(checks.check_against_model, arguments, vocabulary)
    if arguments.sampling.temperature:
        _try_sampler(arguments, tokenizer, vocabulary)
    return tokenized


def _prompt_fields(request: Any, arguments: Any) -> str:
    """The fields that the prompt was made from."""
    if request.request_type != "chat":
        return "prompt"
    fields = ["messages"]  # No witness: it only words a refusal.
    if request.tools:
        fields.append("tools")
    if arguments.chat_template_kwargs:
        fields.append("chat_template_kwargs")
    return " or ".join(fields)


def _try_sampler(arguments: Any, tokenizer: Any, vocabulary: int) -> None:
    """Samplers check their settings on first use. Nothing is computed here: MLX is lazy."""
    mx = importlib.import_module("mlx.core")
    try:
        mlx_server()._make_sampler(arguments, tokenizer)(mx.zeros((1, vocabulary)))
    except Exception as error:
        used = [name for name, value in vars(arguments.sampling).items() if value]
        raise _refusal(" or ".join(used), describe(error)) from error


def probe() -> bool:
    from ._probes.requests import is_harmed_by_one
    from ._probes.server import on_a_server

    return on_a_server(is_harmed_by_one)


PATCH = Patch(
    id="server-bad-requests",
    kind="crash",
    needed_by="any mlx_lm.server",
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
        "server-odd-requests",
        "server-survives-exiting-model",
    ),
    install=install,
    probe=probe,
    waits_for=SERVER,
    refuses=checks.REFUSED,
)
