"""The tokens of the server's probes, and what their model says. A prompt's last token decides."""

import re
from itertools import pairwise
from typing import Any

END, OTHER_END = "<end>", "<other end>"
MARKERS = ["<think>", "</think>", "<tool_call>", "</tool_call>"]
CALL_START, CALL_END = '{"name":"f","arguments":{"v":"', '"}}'
OPENS_REASONING = "?"  # For this message, the chat template opens the reasoning.
PADDING = 300  # The model has this many more tokens than the tokenizer.

_REPLIES = [
    ["a", "c", " E", "ND", "x"],
    ["j", "k", "<"],
    ["n", "<th", OTHER_END],
    ["w", "o", "oo", "oP", "x"],
    ["l", "m", " "],
    ["s", "u<", "think>", "v</think>t"],
    ["<think>", "r", "</"],
]
_TOKENS = [END, OTHER_END, *"defgh123END!\n", *MARKERS, CALL_START, CALL_END, "<0xC3>", "<0xA9>"]
TOKENS = list(dict.fromkeys(_TOKENS + [token for reply in _REPLIES for token in reply]))
IDS = {token: id for id, token in enumerate(TOKENS)}

_CHOICES = {last: [following] for reply in _REPLIES for last, following in pairwise(reply)}
_CHOICES |= {face: [*"ddef"] for face in "def"}
_CHOICES |= {
    cue: [likeliest] * 3 + ["x"] * 2
    for cue, likeliest in zip("123", ["\n", END, OTHER_END], strict=True)
}
SUCCESSORS = {IDS[last]: [IDS[each] for each in tokens] for last, tokens in _CHOICES.items()}
SUCCESSORS |= {IDS["g"]: [len(TOKENS)], IDS["h"]: [len(TOKENS) + PADDING - 1]}


class Tokenizer:
    vocab, vocab_size = IDS, len(TOKENS)
    eos_token_id, bos_token, chat_template, clean_up_tokenization_spaces = 0, None, "probe", True

    def __len__(self) -> int:
        return len(TOKENS)

    def get_vocab(self) -> dict[str, int]:
        return IDS

    def encode(self, text: str, add_special_tokens: bool = True) -> list[int]:
        text.encode()  # As any tokenizer, it takes only valid text.
        if text == "\n" and add_special_tokens:
            return [IDS["!"], IDS[text]]  # As with one that puts a token first.
        pieces = re.findall("|".join([*MARKERS, END, "."]), text, re.DOTALL)
        return [IDS.get(each, IDS["!"]) for each in pieces]

    def decode(self, ids: list[int], **_: Any) -> str:
        return "".join(filter(None, self.convert_ids_to_tokens(ids)))

    def convert_ids_to_tokens(self, ids: Any) -> Any:
        if isinstance(ids, int):
            return TOKENS[ids] if ids < len(TOKENS) else None
        return [*map(self.convert_ids_to_tokens, ids)]

    def apply_chat_template(self, messages: list[Any], **_: Any) -> list[int]:
        text = "".join(each["content"] for each in messages)
        # Some releases fail on a chat prompt that is shorter than any real template makes it.
        return self.encode("!" * 11) + self.encode(MARKERS[0] if text == OPENS_REASONING else text)
