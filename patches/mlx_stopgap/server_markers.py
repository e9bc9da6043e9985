"""Obey a thinking or tool marker only where the format gives it a meaning, and lose no text.

The server takes a marker at its word in a user's message, and in a reply to a request that offered
no tools. A call that it cannot parse is thrown away.
"""

import copy
import dataclasses
import json
from typing import Any

from packaging.specifiers import SpecifierSet

from ._core.edits import Edits, Function
from ._core.patch import Patch
from ._shared.parts import find_markers
from ._shared.replies import first_part
from ._shared.server import SERVER, exchange_of, mlx_server


def install(edits: Edits) -> None:
    find_markers(edits)
    edits.wrap_method(mlx_server().ResponseGenerator, "_tokenize", _note_context)


def _note_context(
    original: Function, generator: Any, tokenizer: Any, request: Any, /, *args: Any
) -> Any:
    """A user's message may mention `<think>`. Render the prompt again without that, to see whether
    the template itself opens the reasoning.
    """
    exchange = exchange_of(request)
    exchange.marker_patch = PATCH
    # Copied first, since mlx-lm alters the messages.
    plain = _without_mentions(request, tokenizer.think_start) if exchange.is_rewritten else None
    tokenized = original(generator, tokenizer, request, *args)
    if not plain or first_part(tokenized, tokenizer) != "reasoning":
        return tokenized
    exchange.tokenized = original(generator, tokenizer, plain, *args)
    part = first_part(exchange.tokenized, tokenizer)
    if part != "reasoning":
        exchange.note_change(PATCH, "a message's thinking marker did not open the reasoning")
    return (*tokenized[:3], part, *tokenized[4:]) if isinstance(tokenized, tuple) else tokenized


def _without_mentions(request: Any, marker: str | None) -> Any:
    """None if the request has none."""
    text = json.dumps([request.prompt, request.messages, request.tools], ensure_ascii=False)
    if not marker or marker not in text:
        return None
    prompt, messages, tools = json.loads(text.replace(marker, "marker"))
    # A client may begin the reply itself, and its reasoning with it.
    if request.request_type == "chat" and messages[-1].get("role") == "assistant":
        messages[-1] = copy.deepcopy(request.messages[-1])  # No witness: mlx-lm reads that rightly.
    return dataclasses.replace(request, prompt=prompt, messages=messages, tools=tools)


def probe() -> bool:
    from ._probes.markers import loses_what_follows_a_call, misreads_one
    from ._probes.server import on_a_server

    def first_calls(text: str, _: Any) -> list[Any]:
        return [json.JSONDecoder().raw_decode(text)[0]]

    if on_a_server(misreads_one, tool_parser=lambda text, _: json.loads(text)):
        return True
    return on_a_server(loses_what_follows_a_call, tool_parser=first_calls, tool_call_end="")


PATCH = Patch(
    id="server-markers",
    kind="protocol",
    needed_by="with tools or reasoning",
    symptom=(
        "A marker in a prompt, or with no tools offered, is obeyed, and a call that cannot be "
        "parsed is lost."
    ),
    affects=SpecifierSet(">=0.30.7"),
    upstream_status="reported",
    upstream_links=(
        "https://github.com/ml-explore/mlx-lm/issues/899",
        "https://github.com/ml-explore/mlx-lm/issues/1262",
        "https://github.com/ml-explore/mlx-lm/issues/1277",
    ),
    scenarios=(
        "server-marker-in-prompt",
        "server-call-in-reasoning",
        "server-marker-without-tools",
        "server-unparsed-call",
        "server-tool-choice-none",
        "server-marker-anywhere",
    ),
    install=install,
    probe=probe,
    waits_for=SERVER,
)
