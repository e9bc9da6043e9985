"""A marker counts only where the format gives it a meaning, and no generated text vanishes."""

import json
from collections.abc import Iterator
from itertools import product
from random import Random
from typing import Any

from stopgap_harness.kit import expect
from stopgap_harness.kit.http.reciter import PATHS, reciter, tokens_of
from stopgap_harness.kit.http.routes import CHAT_ROUTES, Route
from stopgap_scenarios.generated._serving import ROUTE, TOOLS, searches_text, sets_reasoning_apart

MARKERS = THINK, END_THINK, OPEN, CLOSE = "<think>", "</think>", "<tool_call>", "</tool_call>"
UNPARSED = [r'{"name":"f","arguments":{"v":"\w"}}', '{"name":"f"', "", "[1]", '{"v":1}']

Case = dict[str, Any]


def call(value: str = "a") -> str:
    return OPEN + json.dumps({"name": "f", "arguments": {"v": value}}) + CLOSE


def inputs(chance: Random) -> Iterator[Case]:
    for case, spelled, route in product(cases(), [False, True], CHAT_ROUTES):
        way = {"spelled": spelled and may_spell(route), "route": str(route)}
        yield way | {"path": chance.choice(PATHS)} | case


def may_spell(route: Route) -> bool:
    """Whether a marker in other tokens than its own is found. See server-call-retokenized."""
    return searches_text() or not route.stream


def cases() -> Iterator[Case]:
    """Each says what must come out, where that is not all of `said` as content."""
    for marker, tools in product(MARKERS, [False, True]):
        for role in ("user", "system"):
            yield {"said": "ok", "tools": tools, "earlier": {role: f"What is {marker}"}}
        if marker != THINK:
            yield {"said": f"a {marker} b.", "tools": tools}
        if marker != END_THINK:
            thought = {"reasoning": f"a {marker} b", "content": "c.", "tools": tools}
            # In a batch of 0.31.1, an opened prompt meets the fault of checkpoint-own-reply.
            opened = {"is_thinking": True} | ({} if sets_reasoning_apart() else {"path": "seeded"})
            yield thought | opened | {"said": f"a {marker} b{END_THINK}c."}
            if sets_reasoning_apart():
                yield thought | {"said": f"{THINK}a {marker} b{END_THINK}c."}
    for marker in (THINK, END_THINK, OPEN):
        value = f"a{marker}b"
        yield {"said": call(value), "content": "", "values": [value]}
        yield {"said": f"a{call(value)}{call()}b.", "content": "ab.", "values": [value, "a"]}
    yield {"said": f"Use `{OPEN}` so:{call()}", "content": f"Use `{OPEN}` so:", "values": ["a"]}
    yield from ({"said": f"a{OPEN}{text}{CLOSE}b."} for text in UNPARSED)
    yield {"said": f"{call()}.", "tools": False}
    yield {"said": f"{call()}.", "fields": {"tool_choice": "none"}}
    yield {"said": call(), "fields": {"tool_choice": "auto"}, "content": "", "values": ["a"]}
    if searches_text():
        mention = f"{THINK}a {OPEN} b{END_THINK}"
        yield {"said": mention + call(), "reasoning": f"a {OPEN} b", "content": "", "values": ["a"]}
        for after in ("", "c."):
            thought = {"reasoning": "hm", "content": after, "values": ["a"]}
            yield thought | {"said": f"{THINK}hm{call()}{END_THINK}{after}"}
        yield {"said": f"{THINK}hm{call()}", "reasoning": "hm", "content": "", "values": ["a"]}


def observe(
    said: str | list[str],
    route: str,
    path: str = "batched",
    spelled: bool = False,
    tools: bool = True,
    fields: dict[str, Any] | None = None,
    earlier: dict[str, str] | None = None,
    is_thinking: bool = False,
    content: str | None = None,
    reasoning: str = "",
    values: list[str] | None = None,
) -> None:
    """`said` is a text or its tokens, and `earlier` has messages by role.

    With `is_thinking` the chat template opens the reasoning. `values` are those of the calls.
    """
    server, opening = reciter(path), ["?", THINK] * is_thinking
    tokens = tokens_of(said) if isinstance(said, str) and not spelled else list(said)
    turns = [
        *(earlier or {}).items(),
        ("user", server.prompt(opening + tokens) + "?" * is_thinking),
    ]
    request: Case = {"messages": [{"role": role, "content": text} for role, text in turns]}
    request |= ({"tools": TOOLS} if tools else {}) | (fields or {})
    answer = server.complete("", ROUTE[route], **request, max_tokens=400)

    calls = [json.loads(each["arguments"]).get("v") for each in answer.tool_calls]
    right = "".join(said) if content is None else content, reasoning, values or []
    expect(
        (answer.text, answer.reasoning, calls, answer.finish_reason),
        (*right, "tool_calls" if values else "stop"),
        "content, reasoning, the calls' values and the finish reason",
    )
