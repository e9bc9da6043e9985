"""However tokens split a reply, it is the text before its first stop, with its parts set apart."""

import json
import re
import sys
from collections.abc import Iterator
from itertools import product
from random import Random
from types import SimpleNamespace
from typing import Any

from mlx_lm.tokenizer_utils import TokenizerWrapper

from stopgap_harness.kit import expect
from stopgap_harness.kit.http.reciter import IDS, PATHS, Reciter, reciter
from stopgap_scenarios.generated._serving import (
    ROUTE,
    TOOLS,
    searches_text,
    sets_reasoning_apart,
    ways,
)
from stopgap_scenarios.generated.markers import may_spell

WORDS = ["a", "b", " ", "ab", "END", "<", "\u00e9"]
STOPS = ["END", "aab", "ab", "b ", " E", "N", "Db", "\u00e9a", "b!"]
# Stops that end in one token, that begin inside a false start, and that are part of a marker.
OVERLAPS = [
    (["a", "END"], ["D", "N"]),
    (["a", "END"], ["aEND", "ND"]),
    (["a", "a", "a", "ab"], ["aaab", "ab!"]),
    (["b", "a", "a", "ab"], ["aab", "!"]),
    (["a", "<think>", "b", "</think>", "a"], ["ink", "</"]),
]
OPEN, CLOSE = "<tool_call>", "</tool_call>"
# A response format in which each message has a header that the client never sees.
HEADERS = SimpleNamespace(
    apply_chat_template=lambda messages, **_: messages[-1]["content"],
    RESPONSE_FORMAT={
        "initial_state": "header",
        "transitions": {"header": [("|", "normal")], "normal": [("^", "header")]},
    },
)


def inputs(chance: Random) -> Iterator[dict[str, Any]]:
    def words(most: int) -> str:
        return "".join(chance.choices(WORDS, k=chance.randint(0, most)))

    def part_of(text: str) -> str:
        run = chance.choice([each for each in re.split("</?think>|<", text) if each])
        start = chance.randrange(len(run))
        return run[start : start + chance.randint(1, 4)]

    def split(text: str) -> list[str]:
        if not text:
            return []
        known = [text[:n] for n in range(2, 13) if text[:n] in IDS] * 3 + [text[0]]
        first = chance.choice(known)
        return [first, *split(text[len(first) :])]

    for _ in range(50):
        thought = f"<think>{words(2)}</think>" * (chance.random() < 0.4)
        # After a space, a marker in other tokens than its own may be a mention.
        text = f"a{words(3)}{thought}{words(4)}".replace(" <think>", " a<think>")
        text = text.replace(" </think>", " a</think>")
        stops = [*chance.sample(STOPS, 2), *(part_of(text) for _ in range(3))]
        chance.shuffle(stops)
        for way in ways(chance):
            is_cut = chance.random() < 0.4
            # A last full stop keeps out the fault of reply_endings.
            said = split(text) + ["."] * (not is_cut)
            way |= {"has_tools": "chat" in way["route"] and chance.random() < 0.4}
            yield way | {"said": said, "stops": stops[: chance.randint(0, 5)], "is_cut": is_cut}
    for said, stops in OVERLAPS:
        for way, order in product(ways(chance), [stops, stops[::-1]]):
            yield way | {"said": [*said, "."], "stops": order}
    for path in PATHS:
        for route in ("chat/completions", "chat/completions, streamed"):
            way = {"path": path, "route": route}
            call = OPEN + json.dumps({"name": "f", "arguments": {}}) + CLOSE
            if may_spell(ROUTE[route]):
                yield way | {"said": split(call + call), "arguments": [{}, {}]}
            # A server that finds markers in the text by itself has a fault of its own with these.
            if not searches_text():
                for value in ("a", f"a{CLOSE}b", f"a{OPEN}b"):
                    call = json.dumps({"name": "f", "arguments": {"v": value}})
                    yield way | {"said": [OPEN, *call, CLOSE], "arguments": [{"v": value}]}
                yield way | {"said": ["a", *OPEN, "b", "."]}
            if hasattr(TokenizerWrapper, "response_transitions"):
                for stop in ("us", "o=", "b"):
                    said = ["to=us", "|", "a", "^", "to=us", "|", "ab", "."]
                    yield way | {"said": said, "stops": [stop], "has_headers": True}


def observe(
    path: str,
    route: str,
    said: list[str],
    stops: list[str] | None = None,
    is_cut: bool = False,
    arguments: list[Any] | None = None,
    has_headers: bool = False,
    has_tools: bool = False,
) -> None:
    """With `is_cut`, the length limit ends the reply. `arguments` are those of its tool calls."""
    tokens = [token for piece in said for token in ([piece] if piece in IDS else piece.encode())]
    fields: dict[str, Any] = {"stop": stops, "max_tokens": len(tokens) if is_cut else 200}
    fields |= {"tools": TOOLS} if arguments or has_tools else {}
    server = _with_headers(path) if has_headers else reciter(path)
    answer = server.say(tokens, ROUTE[route], **fields)
    if arguments:
        calls = [json.loads(call["arguments"]) for call in answer.tool_calls]
        expect((calls, answer.text), (arguments, ""), "the calls' arguments, and the content")
        return
    text = re.sub(r"(^|\^)[^|]*\|", "", "".join(said)) if has_headers else "".join(said)
    bare = re.sub("</?think>", lambda marker: "\0" * len(marker[0]), text)
    spans = [(bare.find(stop) + len(stop), bare.find(stop)) for stop in stops or () if stop in bare]
    text = text[: min(spans)[1]] if spans else text
    thought = r"<think>(.*?)(?:</think>|$)" if sets_reasoning_apart() else "$()"
    reasoning = "".join(re.findall(thought, text)) if "chat" in route else ""
    right = re.sub(thought, "", text), reasoning, "length" if is_cut and not spans else "stop"
    found = answer.text, answer.reasoning, answer.finish_reason
    expect(found, right, "content, reasoning and finish reason")


def _with_headers(path: str) -> Reciter:
    sys.modules["mlx_lm.chat_templates.stopgap_headers"] = HEADERS  # type: ignore[assignment]
    return reciter(path, tokenizer_config={"chat_template_type": "stopgap_headers"})
