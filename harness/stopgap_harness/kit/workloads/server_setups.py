"""The server that an input asks for: its flags, its model's caches, and its tokenizer."""

import inspect
import sys
from functools import cache
from types import SimpleNamespace
from typing import Any

from mlx_lm import server as mlx_server
from mlx_lm.tokenizer_utils import TokenizerWrapper

from stopgap_harness.kit.checks import require
from stopgap_harness.kit.http.answers import Json
from stopgap_harness.kit.http.reciter import BY_NAME, IDS, Reciter, reciter
from stopgap_harness.kit.http.routes import COMPLETION
from stopgap_harness.kit.models.reciting import passes
from stopgap_harness.kit.workloads.server_replies import PADDING
from stopgap_harness.kit.workloads.workload import Given
from stopgap_harness.served_model.tokenizer import SENTENCEPIECE_DECODER

# By flag, the release that brought it, and its values. 0 is a limit too, where it can be kept.
_FLAGS = {
    "prompt-cache-bytes": ("0.31.0", [1, 0, 5000, 7000]),  # A cache takes 2,048 for each layer.
    "prompt-cache-size": ("0.31.0", [1, 0]),
    "decode-concurrency": ("0.30.7", [2, 1, 3]),
    "prompt-concurrency": ("0.30.7", [2, 1]),
    "prefill-step-size": ("0.31.0", [8]),
    "max-tokens": ("0.30.7", [3, 1]),
}
FLAGS = [[flag, value] for flag, (_, values) in _FLAGS.items() for value in values]

_STRIP = {"type": "Strip", "content": " ", "start": 1, "stop": 0}
_STRIPPING = SENTENCEPIECE_DECODER | {"decoders": [*SENTENCEPIECE_DECODER["decoders"], _STRIP]}
_FIRST, _TEXT = "<|role|>", {"Sequence": {"id": "A", "type_id": 0}}
# Changes to tokenizer.json. mlx-lm picks its detokenizer by the decoder.
TOKENIZERS: dict[str, Json] = {
    "byte-level": {},
    "putting a token first": {
        "post_processor": {
            "type": "TemplateProcessing",
            "single": [{"SpecialToken": {"id": _FIRST, "type_id": 0}}, _TEXT],
            "pair": [_TEXT],
            "special_tokens": {_FIRST: {"id": _FIRST, "ids": [IDS[_FIRST]], "tokens": [_FIRST]}},
        }
    },
    "sentencepiece": {"decoder": SENTENCEPIECE_DECODER},
    "sentencepiece, stripping": {"decoder": _STRIPPING},
    "another decoder": {"decoder": {"type": "Fuse"}},
}
# As strict as published templates are: about roles, nulls, empty lists and a tool's optional keys.
STRICT = (
    "{% for tool in tools or [] %}{{ '# ' + tool.function.description }}{% endfor %}"
    "{% for message in messages if message.role in ['system', 'user', 'assistant'] %}"
    "{% if 'tool_calls' in message %}{% set call = message.tool_calls[0].function %}"
    "{% if not call.arguments %}{{ call.arguments.items() | list }}{% endif %}"
    "{% endif %}{{ message.content }}{% endfor %}"
)
_REFUSING_A_ROLE = (
    "{% for message in messages if message.role == 'developer' %}{{ raise_exception('role') }}"
    "{% endfor %}"
)
TAKES_OBJECTS = (
    "{% for message in messages %}{% for call in message.tool_calls or [] %}"
    "{% for key, value in call.function.arguments | items %}{{ key }}={{ value }}{% endfor %}"
    "{% endfor %}{{ message.content }}{% endfor %}"
)
# Changes to tokenizer_config.json. With no template, the server writes this after the last message.
TEMPLATES: dict[str, Json] = {
    "usual": {},
    "none": {"chat_template": None},
    "strict": {"chat_template": STRICT},
    "refusing a role": {"chat_template": _REFUSING_A_ROLE + STRICT},
    "taking objects": {"chat_template": TAKES_OBJECTS},
}
AFTER_THE_MESSAGES = "\nASSISTANT:"
# A response format in which each message has a header that the client never sees.
HEADER = ["to=us", "|"]
_WITH_HEADERS = SimpleNamespace(
    apply_chat_template=lambda messages, **_: messages[-1]["content"],
    RESPONSE_FORMAT={
        "initial_state": "header",
        "transitions": {"header": [("|", "normal")], "normal": [("^", "header")]},
    },
)
_REQUESTS = 4


def server_for(given: Given) -> Reciter:
    options, settings = [], {"tool_parser_type": given.parser} | TEMPLATES[given.template]
    if given.flag:
        flag, value = given.flag
        require(f'"--{flag}"' in _source_of_main(), f"--{flag}", since=_FLAGS[flag][0])
        options += [*filter(None, [given.beside_the_flag]), f"--{flag}={value}"]
    if given.client == "closes in prefill" and not given.flag:
        require('"--prefill-step-size"' in _source_of_main(), "chunks of prefill", since="0.31.0")
        options.append("--prefill-step-size=1")
    if given.path == "quantized":  # Out of the batch, though no cache grows long enough for it.
        require('"--kv-bits"' in _source_of_main(), "--kv-bits", since="0.32.0")
        options += ["--kv-bits=8", "--quantized-kv-start=99999"]
    if given.prompt == "with headers":
        require(hasattr(TokenizerWrapper, "response_transitions"), "formats", since="0.32.1")
        sys.modules["mlx_lm.chat_templates.stopgap_headers"] = _WITH_HEADERS  # type: ignore[assignment]
        settings["chat_template_type"] = "stopgap_headers"
    config = {"second_cache": given.cache, "vocab_size": len(IDS) + PADDING * is_padded(given)}
    config |= {"precision": given.precision, "tells_its_size": given.tells_its_size}
    path = (
        given.path if given.path in ("speculative", BY_NAME) else "batched"
    )  # A seed is in the request.
    tokenizer = TOKENIZERS[given.tokenizer]
    return reciter(path, *options, config=config, tokenizer=tokenizer, tokenizer_config=settings)


def is_padded(given: Given) -> bool:
    return "padding" in given.choice


@cache
def _source_of_main() -> str:
    return inspect.getsource(mlx_server.main)


def most_under(flag: str, limit: int, server: Reciter, fields: dict[str, Any]) -> int:
    """What several requests come to, of that which the flag limits. Cached, it is the oldest."""
    if flag == "prompt-cache-bytes" and limit > 1:
        store, held = server.server.store, [0]
        # Short ones, long ones, and those that share a prefix.
        for start in [*(each * 20 for each in "uvwx"), "y" * 520, "z" * 520, *["s" * 99] * 4]:
            server.complete(start + server.prompt("a"), max_tokens=1, **fields)
            if len(store) > 1:  # The newest cache stays, whatever its size.
                held.append(store.nbytes)
        return max(held)
    if flag.startswith("prompt-cache"):
        prompts = [letter * 20 + server.prompt("a") for letter in "wxyz"[:_REQUESTS]]
        *_, again = (server.complete(p, max_tokens=1, **fields) for p in [*prompts, prompts[0]])
        return _REQUESTS if again.cached_tokens else 0
    bodies = [server.body("." * 20 + server.prompt("abcdef"), **fields) for _ in range(_REQUESTS)]
    for body in bodies:
        del body["max_tokens"]
    passes.clear()
    answers = server.together(*((COMPLETION, body) for body in bodies))
    found = {
        "decode-concurrency": [rows for rows, length in passes if length == 1],
        "prompt-concurrency": [rows for rows, length in passes if length > 1],
        "prefill-step-size": [length for _, length in passes],
        "max-tokens": [len(getattr(each, "text", "")) for each in answers],
    }
    return max(found[flag], default=0)
