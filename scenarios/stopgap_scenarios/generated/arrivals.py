"""What mlx-lm's server delivers must come as early with a patch, whole or damaged."""

from collections.abc import Iterator
from random import Random
from string import digits
from typing import Any

from stopgap_harness.kit.http.reciter import PATHS, reciter, tokens_of
from stopgap_harness.kit.http.routes import CHAT_ROUTES
from stopgap_harness.kit.http.timeline import Timeline
from stopgap_harness.wire.observations import Delivered
from stopgap_scenarios.generated._call_writers import WRITERS, damaged
from stopgap_scenarios.generated._serving import TOOLS

# By parser, the markers around a call.
MARKERS = {
    **dict.fromkeys(["json_tools", "glm47", "qwen3_coder"], ("<tool_call>", "</tool_call>")),
    "mistral": ("[TOOL_CALLS]", ""),
}
# Each digit is looked for in the reply. CALL stands for a whole call.
REPLIES = [
    f"CALL{digits}",
    f"CALLCALL{digits}",
    f"a <think>{digits}</think>b",
    f"a <think>{digits}",
    f"<think>aCALL{digits}",
    f"<think>aCALL</think>{digits}",
    f"<think>a<tool_call>{digits}</think>b",
    f"a<tool_call>{digits}",
]


def call(parser: str) -> str:
    return WRITERS[parser].write("f", {"p": "a", "m": "b"}).join(MARKERS[parser])


def inputs(chance: Random) -> Iterator[dict[str, Any]]:
    for reply in REPLIES:
        said = {"parser": "glm47", "said": reply.replace("CALL", call("glm47"))}
        yield said | {"path": chance.choice(PATHS)}
        yield said | {"fields": {"stop": ["0!", "<!"]}}
        yield said | {"leaves_after": len(tokens_of(said["said"].partition(digits)[0])) + 1}
    for text in (f"a<tool_call>{digits}", f"a <think>{digits}"):
        yield {"parser": "json_tools", "said": text, "is_spelled": True}
    for parser in MARKERS:
        for text in damaged(call(parser)):
            after = chance.choice(["", digits, *[f"\n{call(parser)}"] * 2])
            yield {"parser": parser, "said": text + after, "fields": {"stream": bool(after)}}


def observe(
    parser: str,
    said: str,
    path: str = "batched",
    fields: dict[str, Any] | None = None,
    leaves_after: int | None = None,
    is_spelled: bool = False,
) -> Delivered:
    server = reciter(path, tokenizer_config={"tool_parser_type": parser})
    prompt = server.prompt(list(said) if is_spelled else tokens_of(said))
    body = server.body(prompt, CHAT_ROUTES[1], tools=TOOLS) | (fields or {})
    timeline = Timeline(server.server, body, leaves_after)
    if leaves_after:
        return Delivered({"the end of generation": timeline.tokens})
    delivered, calls = Delivered(), 0
    for token, message in timeline.messages():
        text = (message.get("content") or "") + (message.get("reasoning") or "")
        delivered |= {f"the text {digit}": token for digit in digits if digit in text}
        for each in message.get("tool_calls") or ():
            calls += 1
            delivered[f"call {calls}, {each['function']}"] = token
    return delivered
