"""Serve what the OpenAI API takes, by putting it into the form that mlx-lm's server understands.

A history stays as it was sent wherever the chat template can render it.
"""

import importlib
import json
from collections.abc import Iterator
from typing import Any

from packaging.specifiers import SpecifierSet

from ._core.edits import INNERMOST, Edits, Function
from ._core.patch import Patch
from ._shared.request_checks import vocabulary_size
from ._shared.server import SERVER, Overlay, exchange_of, mlx_server

Json = dict[str, Any]

_PENALTIES = ("repetition", "presence", "frequency")
# The server has a default for each of these, and refuses null.
_DEFAULTED = {
    *("stream", "model", "max_tokens", "num_draft_tokens", "logprobs", "top_logprobs"),
    *("temperature", "top_p", "top_k", "min_p", "xtc_probability", "xtc_threshold"),
    *(f"{kind}_{part}" for kind in _PENALTIES for part in ("penalty", "context_size")),
}
# The API's ranges. Some releases check for narrower ones, though their generation needs none.
_MOST_ALTERNATIVES, _SIGNED = 20, ("presence_penalty", "frequency_penalty")
# Divided by less, even the likeliest token's log-probability can overflow float16.
_COLDEST = 2e-4
_NO_PARAMETERS = {"type": "object", "properties": {}}


def install(edits: Edits) -> None:
    server = mlx_server()
    # The handler reads its fields straight after it has parsed them, with no call in between.
    edits.set(server.APIHandler, "body", property(_body_of, _set_body))
    edits.wrap_method(server.APIHandler, "validate_model_parameters", _widen_ranges, INNERMOST)
    edits.wrap_method(server.APIHandler, "completion_usage_response", _name_as_the_stream)
    edits.wrap_method(server.ResponseGenerator, "_tokenize", _tokenize, INNERMOST)
    edits.wrap_function(server._make_sampler, _sample_when_cold)


def _body_of(handler: Any) -> Any:
    try:
        return vars(handler)["body"]
    except KeyError:
        raise AttributeError("body") from None  # No witness: as without the patch.


def _set_body(handler: Any, body: Any) -> None:
    # No witness: a body that is no object is left to mlx-lm.
    vars(handler)["body"] = _plain_fields(body) if isinstance(body, dict) else body
    if handler.body is not body:
        exchange_of(handler).note_change(PATCH, "a field was taken as the OpenAI API takes it")


def _plain_fields(body: Json) -> Json:
    """The same object if the server can take it."""
    nulls = {field for field in _DEFAULTED & body.keys() if body[field] is None}
    if body.get("max_completion_tokens") is not None:
        nulls.discard("max_tokens")  # No witness: mlx-lm serves that as it is.
    changes: Json = {}
    match body.get("seed"):
        case int(seed) if -(2**63) <= seed < 0:
            changes["seed"] = seed % 2**64
    match body.get("prompt"):
        case [str() | [int(), *_] as only]:
            changes["prompt"] = only
    if not (nulls or changes):
        return body
    return {field: value for field, value in body.items() if field not in nulls} | changes


def _widen_ranges(original: Function, handler: Any) -> None:
    try:
        original(handler)
    except ValueError:
        allowed = {
            field: value for field, value in vars(handler).items() if _in_range(field, value)
        }
        vars(handler).update(dict.fromkeys(allowed, 1))
        original(handler)
        vars(handler).update(allowed)
        exchange_of(handler).note_change(PATCH, "a value within the OpenAI API's range was taken")


def _in_range(field: str, value: Any) -> bool:
    if field == "top_logprobs":
        return type(value) is int and 0 <= value <= _MOST_ALTERNATIVES
    return field in _SIGNED and type(value) in (int, float) and abs(value) <= 2


def _name_as_the_stream(original: Function, handler: Any, /, *args: Any, **kwargs: Any) -> Any:
    packet = original(handler, *args, **kwargs)
    if packet["object"] != handler.object_type:
        exchange_of(handler).note_change(PATCH, "the usage was sent as a chunk of its stream")
    return packet | {"object": handler.object_type}


def _sample_when_cold(original: Function, arguments: Any, /, *args: Any) -> Any:
    sampler, mx = original(arguments, *args), importlib.import_module("mlx.core")

    def sample(logprobs: Any) -> Any:
        if logprobs.dtype != mx.float16:
            return sampler(logprobs)
        exchange_of(arguments).note_change(PATCH, "a temperature near 0 was kept from overflowing")
        if arguments.sampling.xtc_probability:  # No other filter can remove the likeliest token.
            return sampler(logprobs.astype(mx.float32))
        return logprobs.argmax(axis=-1)

    return sample if 0 < arguments.sampling.temperature < _COLDEST else sampler


def _tokenize(original: Function, generator: Any, tokenizer: Any, request: Any, *args: Any) -> Any:
    def note(what: str) -> None:
        exchange_of(request).note_change(PATCH, what)

    if request.request_type != "chat":
        if _are_tokens(request.prompt, generator.model_provider.model, tokenizer):
            note("a prompt was taken as tokens")
            tokenizer = Overlay(tokenizer, encode=list)
        return original(generator, tokenizer, request, *args)
    if not _are_objects(request.messages):
        return original(generator, tokenizer, request, *args)
    if not tokenizer.has_chat_template:
        # The server would write null, or a list of parts, into the prompt as Python prints it.
        if any(not isinstance(each.get("content", ""), str) for each in request.messages):
            note("the text of a message was taken from its parts")
            request.messages = [*map(_plain_message, request.messages)]
            mlx_server().process_message_content(request.messages)
        return original(generator, tokenizer, request, *args)
    developers = [each for each in request.messages if each.get("role") == "developer"]
    if developers and not _renders("developer", tokenizer) and _renders("system", tokenizer):
        note("a developer message was taken as a system message")
        for each in developers:
            each["role"] = "system"
    # Made first, since the server changes messages in place.
    forms = [(request.messages, request.tools), *_plainer_forms(request)]
    for at, form in enumerate(forms):
        request.messages, request.tools = form
        try:
            tokenized = original(generator, tokenizer, request, *args)
            break
        except Exception:
            if at == len(forms) - 1:
                raise
    if at:
        note("a history was put into the form that the chat template takes")
    return tokenized


def _plainer_forms(request: Any) -> Iterator[tuple[list[Json], Any]]:
    """Some templates take a call's arguments only as an object."""
    last = request.messages, request.tools
    for as_objects in (False, True):
        messages = [_plain_message(each, as_objects) for each in request.messages]
        if (form := (messages, _plain_tools(request.tools))) != last:
            yield (last := form)


def _are_tokens(prompt: Any, model: Any, tokenizer: Any) -> bool:
    if not (prompt and isinstance(prompt, list) and all(type(each) is int for each in prompt)):
        return False
    # MLX does not check indices.
    if min(prompt) < 0 or max(prompt) >= vocabulary_size(model, tokenizer):
        # No witness: mlx-lm refuses any tokens.
        raise ValueError("a token is outside the vocabulary")
    return True


def _are_objects(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(each, dict) for each in value)


def _renders(role: str, tokenizer: Any) -> bool:
    """A template that does not know a role raises, or leaves the message out."""
    text = "Mind this message."
    messages = [{"role": role, "content": text}, {"role": "user", "content": "Hello."}]
    try:
        return text in tokenizer.apply_chat_template(messages, tokenize=False)
    except Exception:
        return False


def _without_nulls(fields: Json) -> Json:
    return {key: value for key, value in fields.items() if value is not None}


def _plain_message(message: Json, as_objects: bool = False) -> Json:
    plain = _without_nulls(message) | {"content": message.get("content")}
    if _are_objects(plain["content"]):
        plain["content"] = [*map(_plain_part, message["content"])]
    if _are_objects(plain.get("tool_calls")) and (calls := plain.pop("tool_calls")):
        plain["tool_calls"] = [_plain_call(each, as_objects) for each in calls]
    return plain


def _plain_part(part: Json) -> Json:
    return {"type": "text", "text": part.get("refusal")} if part.get("type") == "refusal" else part


def _plain_call(call: Json, as_object: bool) -> Json:
    """The server wants the arguments as JSON text."""
    if not isinstance(function := call.get("function"), dict):
        return call  # No witness: it is left to mlx-lm.
    arguments = function.get("arguments") or "{}"
    try:
        arguments = "{}" if json.loads(arguments) is None else arguments
    except (TypeError, ValueError):  # An object, or text in which the model broke off.
        arguments = json.dumps(arguments)
    if as_object and not isinstance(value := json.loads(arguments), dict):
        arguments = json.dumps({"arguments": value})
    return _without_nulls(call) | {"function": function | {"arguments": arguments}}


def _plain_tools(tools: Any) -> Any:
    if not (_are_objects(tools) and _are_objects([each.get("function") for each in tools])):
        return tools
    optional = {"description": "", "parameters": _NO_PARAMETERS}
    return [each | {"function": optional | _without_nulls(each["function"])} for each in tools]


def probe() -> bool:
    from ._probes.clients import misses_one

    return misses_one(_DEFAULTED, _MOST_ALTERNATIVES)


PATCH = Patch(
    id="server-client-requests",
    kind="protocol",
    needed_by="any mlx_lm.server",
    symptom="Requests that the OpenAI API takes, such as with null for a field, are refused.",
    affects=SpecifierSet(">=0.30.7"),
    upstream_status="unreported",
    upstream_links=(),
    scenarios=(
        "server-null-fields",
        "server-tiny-temperature",
        "server-usage-chunk",
        "server-api-values",
        "server-api-history",
    ),
    install=install,
    probe=probe,
    waits_for=SERVER,
)
