"""Runs one input of the server workload: earlier turns, the request, and those beside it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from string import digits
from typing import Any

from mlx_lm import server as mlx_server

from stopgap_harness.kit.checks import NotApplicable, require
from stopgap_harness.kit.http.answers import Answer, Json
from stopgap_harness.kit.http.failures import NoReply, Refused, ServerDown
from stopgap_harness.kit.http.reciter import Reciter, Said, steps_for
from stopgap_harness.kit.http.routes import COMPLETION, ROUTES, Route
from stopgap_harness.kit.http.timeline import Timeline
from stopgap_harness.kit.models import reciting
from stopgap_harness.kit.uncompiled import uncompiled_on_cpu
from stopgap_harness.kit.workloads import server_fields, server_setups
from stopgap_harness.kit.workloads.server_replies import (
    PENALTIES,
    Right,
    right_reply,
    steps_of,
    stops_of,
)
from stopgap_harness.kit.workloads.workload import Given
from stopgap_harness.served_model.script import OTHER_END, THINK

ROUTE = {str(route): route for route in ROUTES}
# What the one tool has beside its name.
TOOLS: dict[str, Json] = {
    "nothing": {},
    "nulls": {"description": None, "parameters": None},
    "a mention of <think>": {"description": f"Is {THINK}"},
}
_IDLE_PENALTIES = {"repetition_penalty": 1.001, "presence_penalty": 1e-3, "frequency_penalty": 1e-3}
ERRORS = {
    error.__name__: error
    for error in (RuntimeError, ValueError, IndexError, MemoryError, reciting.NoLogits)
}
_XTC = {"xtc_probability": 1.0, "xtc_threshold": 0.1, "temperature": 0.01}
SAMPLING: dict[str, Json] = {
    "greedy": {},
    "warm": {"temperature": 1},
    "XTC": _XTC,
    "XTC and top_k": _XTC | {"top_k": 5, "top_p": 0.99},
    "nearly greedy": {"temperature": 1e-5},
    "XTC, nearly greedy": _XTC | {"temperature": 1e-5},
}
# By the messages before the last, each a role and its text.
PROMPTS: dict[str, list[tuple[str, Any]]] = {
    "plain": [],
    "opening the reasoning": [],
    "with headers": [],
    **{f"{role} mentions <think>": [(role, f"Is {THINK}")] for role in ("user", "system", "tool")},
    "a part mentions <think>": [("user", [{"type": "text", "text": f"Is {THINK}"}])],
    "assistant mentions <think>": [("assistant", f"Is {THINK}")],
    "user mentions other markers": [("user", "</think> <tool_call> </tool_call>")],
    "after a mention and a turn": [("user", THINK), ("assistant", "a")],
}


def _called(*arguments: Any) -> Json:
    functions = [{"name": "f", "arguments": each} for each in arguments]
    calls = [{"id": "1", "type": "function", "function": each} for each in functions]
    return {"role": "assistant", "content": None, "tool_calls": calls}


EARLIER = "Earlier."
# A first message, in the forms that the OpenAI API takes or its clients send.
HISTORIES: dict[str, Json] = {
    "a call": _called('{"v": "a"}'),
    "a call with no arguments": _called(""),
    "a call with null arguments": _called(None),
    "a call with an object": _called({"v": "a"}),
    "a call that broke off": _called('{"v": "a'),
    "a call with a list": _called('["a"]'),
    "a call with the text null": _called("null"),
    "a second call that broke off": _called('{"v": "a"}', '{"v": "a'),
    "null fields": {"role": "assistant", "content": EARLIER, "tool_calls": None, "refusal": None},
    "null content": {"role": "assistant", "content": None},
    "no calls": {"role": "assistant", "content": EARLIER, "tool_calls": []},
    "parts": {"role": "system", "content": [{"type": "text", "text": EARLIER}]},
    "a refusal": {"role": "assistant", "content": [{"type": "refusal", "refusal": EARLIER}]},
    "text and a refusal": {
        "role": "assistant",
        "content": [{"type": "text", "text": "a"}, {"type": "refusal", "refusal": EARLIER}],
    },
    "a developer": {"role": "developer", "content": EARLIER},
}
# What an earlier turn has said of the reply, and whether it had a seed.
TURNS: dict[str, tuple[str, bool | None]] = {
    "first": ("", None),
    "second": ("abc", None),
    "second, after one token": ("a", None),
    "second, after a batch": ("abc", False),
    "second, after a seed": ("abc", True),
}
NEIGHBOURS: dict[str, list[Json]] = {
    "none": [],
    "one": [{}],
    "three": [{}, {}, {}],
    "one with a seed": [{"seed": 1}],
    "one with a penalty": [{"repetition_penalty": 1.1}],
}
# After how many tokens the client goes, and whether it resets the connection.
LEAVING = {
    "closes": (2, False),
    "resets": (2, True),
    "closes at once": (0, False),
    "closes in prefill": (0, False),
}
AT_THE_EDGE = "pp, as far back as the penalty sees"
THEIR_TEXT = "xyz" * 3
UNREAD = 50  # The tokens that the model has left to say when a client goes.
_FAILURES = (NoReply, Refused, ServerDown)


@dataclass
class Session:
    right: Right | None = None
    field_sent: server_fields.Field | None = None
    replies: list[Answer | Exception] = field(default_factory=list)  # One for each repeat.
    beside: list[Answer | Exception] = field(default_factory=list)
    timeline: Timeline | None = None  # Of the last repeat, if it had no neighbours.
    cue: str = ""  # The part of the prompt that names the reply.
    may_call: bool = False
    has_stops: bool = False
    is_repeatable: bool = False  # Its reply does not depend on chance, though it may not be known.
    health: list[int] = field(default_factory=list)  # While nothing works, and afterwards.
    most: int = 0  # Of that which a flag limits.
    ended: Exception | None = None  # Why the server does not serve afterwards.


class _Paced(list[reciting.Step]):
    """Generation must not be over before the server could notice that its client has gone."""

    def __getitem__(self, at: Any) -> Any:
        time.sleep(0.001)
        return super().__getitem__(at)


@uncompiled_on_cpu()
def run(given: Given) -> Session:
    needs_its_template = given.prompt in ("opening the reasoning", "with headers")
    if given.template != "usual" and (needs_its_template or given.turn != "first" or given.penalty):
        raise NotApplicable("its reply is known only with the usual template")
    if given.is_second_best and ("XTC" not in given.sampling or given.penalty or given.has_bias):
        raise NotApplicable("only XTC is sure to take the second best token")
    usual, session = server_setups.server_for(given), Session()
    if usual.naming:  # It is to have served nobody yet.
        usual.close()
    server, route = usual.server, ROUTE[given.route]
    try:
        body = usual.naming | _request(given, usual, route, session)
        with _while_nothing_works(given, usual, session):
            for _ in range(given.repeats):
                if server.is_generating:
                    _send(given, usual, route, body, session)
        if given.flag and server.is_generating:
            flag, limit = given.flag
            session.most = server_setups.most_under(flag, limit, usual, _seed(given.path))
        usual.check_serving()
    except _FAILURES as failure:
        session.ended = failure
    return session


def _seed(path: str) -> Json:
    return {"seed": 1} if path == "seeded" else {}


def _request(given: Given, server: Reciter, route: Route, session: Session) -> Json:
    """This also holds the earlier turn, which the prompt goes on from."""
    is_chat = "chat" in route.endpoint
    is_thinking = is_chat and given.prompt == "opening the reasoning"
    said_before, had_seed = TURNS[given.turn]
    steps = _steps(given, is_chat)
    # After a question mark, the chat template opens the reasoning.
    in_prompt: list[Said] = [*said_before, *["?", THINK] * is_thinking]
    in_prompt += _planted_in_prefill(given)
    in_prompt += server_setups.AFTER_THE_MESSAGES * (is_chat and given.template == "none")
    ending = [OTHER_END] * (given.ending == "the other end token")
    script = steps_for([*in_prompt, *steps, *ending])
    prompt = session.cue = reciting.prompt_for(
        _Paced(script) if given.client in LEAVING else script
    )
    room = (given.penalty[1] if given.penalty else 0) - len(prompt) - len("pp")
    prompt = ("pp" + "." * room if given.before == AT_THE_EDGE else given.before) + prompt
    if said_before:
        seed = _seed(given.path) if had_seed is None else {"seed": 1 if had_seed else None}
        earlier = _body(given, route, prompt) | {"max_tokens": len(said_before)} | seed
        server.server.receive(server.server.send(route.endpoint, server.naming | earlier))
    prompt += said_before + "?" * is_thinking + "pq" * bool(_planted_in_prefill(given))

    session.may_call = is_chat and _tools_of(given) in ("offered", "auto")
    session.has_stops = bool(given.stops)
    session.field_sent = given.field or given.xtc_field
    is_disturbed = session.field_sent or given.failure or given.damage is not None
    session.is_repeatable = not (is_disturbed or given.penalty or given.sampling == "warm")
    if not session.field_sent and "decoder" not in server_setups.TOKENIZERS[given.tokenizer]:
        seen = prompt + "\0" * is_thinking
        session.right = right_reply(given, seen, is_thinking, session.may_call)
    limit = len(steps) if given.ending == "the limit" and steps else 300
    body = _body(given, route, prompt) | {"max_tokens": limit} | _fields(given, session)
    return {name: value for name, value in body.items() if value != server_fields.ABSENT}


def _tools_of(given: Given) -> str:
    return "offered" if (given.said_first, given.tools) == ("CALL", "absent") else str(given.tools)


def _steps(given: Given, is_chat: bool) -> list[Said]:
    steps = [*server_setups.HEADER * (is_chat and given.prompt == "with headers"), *steps_of(given)]
    if given.client in LEAVING:
        steps += digits * (UNREAD // len(digits))
    if given.failure in ERRORS and given.fails_at != "prefill":
        steps.insert(0 if given.fails_at == "the first token" else 2, _error(given))
    return steps


def _planted_in_prefill(given: Given) -> list[Said]:
    if given.failure not in ERRORS or given.fails_at != "prefill":
        return []
    # Nobody reads the logits of a prefill.
    return [RuntimeError("planted") if given.failure == "NoLogits" else _error(given), "q"]


def _error(given: Given) -> Exception:
    return ERRORS[given.failure]("planted")


def _body(given: Given, route: Route, prompt: str) -> Json:
    body: Json = route.body(prompt) | {"stream": route.stream}
    if "messages" in body:
        earlier = [{"role": role, "content": text} for role, text in PROMPTS[given.prompt]]
        earlier[:0] = [HISTORIES[given.history]] if given.history else []
        earlier[:0] = [{"role": "user", "content": "First."}] * given.has_a_turn_before
        body["messages"] = earlier + body["messages"]
        tools = [{"type": "function", "function": {"name": "f"} | TOOLS[given.tool]}]
        body |= (
            {} if _tools_of(given) == "absent" else {"tools": [] if given.tools == "[]" else tools}
        )
        body |= {"tool_choice": given.tools} if given.tools in ("auto", "none") else {}
    return body


def _fields(given: Given, session: Session) -> Json:
    fields = _seed(given.path) | SAMPLING[given.sampling]
    fields |= {"stop": stops_of(given)} if given.stops else {}
    fields |= {"logit_bias": {str(ord("#")): -1}} if given.has_bias else {}
    if given.top_logprobs:
        fields |= {"logprobs": given.logprobs, "top_logprobs": given.top_logprobs}
    if given.penalty:
        (kind, value), context = PENALTIES[given.penalty[0]], given.penalty[1]
        known = mlx_server.LogitsProcessorArguments.__dataclass_fields__
        require(f"{kind}_penalty" in known, f"a {kind} penalty", since="0.31.0")
        idle = {name: value for name, value in _IDLE_PENALTIES.items() if name in known}
        fields |= idle if given.has_idle_penalties else {}
        fields |= {f"{kind}_penalty": value, f"{kind}_context_size": context}
    return fields | (server_fields.in_a_request(session.field_sent) if session.field_sent else {})


def _send(given: Given, server: Reciter, route: Route, body: Json, session: Session) -> None:
    if others := NEIGHBOURS[given.neighbours] * (given.client == "stays"):
        theirs = [(COMPLETION, server.body(server.prompt(THEIR_TEXT), **each)) for each in others]
        place = len(theirs) // 2
        replies = server.together(*theirs[:place], (route, body), *theirs[place:])
        session.replies.append(replies.pop(place))
        session.beside += replies
        return
    session.timeline = Timeline(server.server, route.endpoint, body)
    if given.client in LEAVING:
        session.timeline.leave(*LEAVING[given.client])
    else:
        session.replies.append(session.timeline.listen(half_closes=given.client == "half closes"))


@contextmanager
def _while_nothing_works(given: Given, usual: Reciter, session: Session) -> Iterator[None]:
    if given.failure != "every pass":
        yield
        return
    server = usual.server
    reciting.broken.set()
    try:
        with suppress(*_FAILURES):
            yield
        session.health.append(server.health())
    finally:
        reciting.broken.clear()
    session.health.append(server.health())
