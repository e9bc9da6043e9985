"""A byte-level tokenizer without merges: it can say a script's longer tokens, but reads bytes."""

from collections.abc import Sequence
from typing import Any

from stopgap_harness.served_model.script import END, END_THINK, OTHER_END, THINK, Cue, Script

_CONTROL = [END, OTHER_END, "<|role|>"]
_MARKERS = [THINK, END_THINK, "[TOOL_CALLS]", "<tool_call>", "</tool_call>"]

# It ends with the last message, so that the cue comes last. mlx-lm takes the mention of
# `tool_call.name` to mean that the model calls tools.
CHAT_TEMPLATE = (
    "{% for message in messages %}<|role|>{{ message.role }}: {{ message.content }}"
    "{% for call in message.tool_calls or [] %}{% set tool_call = call.function %}"
    '<tool_call>{"name": "{{ tool_call.name }}"}</tool_call>{% endfor %}{% endfor %}'
    f"{{% if add_generation_prompt and messages[-1].content.endswith('{Cue.THINKS}') %}}"
    f"{THINK}{{% endif %}}"
)

# In place of the byte-level decoder, this makes mlx-lm choose its SentencePiece detokenizer.
SENTENCEPIECE_DECODER = {
    "type": "Sequence",
    "decoders": [
        {"type": "Replace", "pattern": {"String": "\u2581"}, "content": " "},
        {"type": "ByteFallback"},
        {"type": "Fuse"},
    ],
}


def vocabulary(script: Script) -> dict[bytes, int]:
    named = [token for last, following in script.items() for token in (last, *following)]
    words = [token for token in named if token not in _CONTROL + _MARKERS]
    tokens = [bytes([byte]) for byte in range(256)]
    tokens += [token.encode() for token in words + _CONTROL + _MARKERS]
    return {token: id for id, token in enumerate(dict.fromkeys(tokens))}


def tokenizer_files(
    ids: dict[bytes, int], control: Sequence[str] = _CONTROL, template: str = CHAT_TEMPLATE
) -> dict[str, Any]:
    """The first of the `control` tokens ends a reply."""
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    matching = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    return {
        "tokenizer.json": {
            "version": "1.0",
            "added_tokens": [
                {"id": ids[text.encode()], "content": text, "special": text in control, **matching}
                for text in (*control, *_MARKERS)
                if text.encode() in ids
            ],
            "pre_tokenizer": byte_level,
            "decoder": byte_level,
            "model": {
                "type": "BPE",
                "vocab": {"".join(map(_ALPHABET.__getitem__, t)): id for t, id in ids.items()},
                "merges": [],
            },
        },
        "tokenizer_config.json": {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "eos_token": control[0],
            "clean_up_tokenization_spaces": False,
            "chat_template": template,
        },
    }


def _alphabet() -> dict[int, str]:
    """Byte-level BPE writes a visible byte as itself, and numbers the others from U+0100."""
    hidden = [byte for byte in range(256) if byte == 32 or not chr(byte).isprintable()]
    return {byte: chr(256 + hidden.index(byte) if byte in hidden else byte) for byte in range(256)}


_ALPHABET = _alphabet()
