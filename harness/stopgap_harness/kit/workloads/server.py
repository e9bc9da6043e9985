"""`mlx_lm.server` with its flags and a model, and a session of requests."""

import json
import math
from string import digits
from typing import Any

from stopgap_harness.kit.checks import expect, violation
from stopgap_harness.kit.http.answers import Answer
from stopgap_harness.kit.http.failures import Refused
from stopgap_harness.kit.http.reciter import BY_NAME, PATHS
from stopgap_harness.kit.models import reciting
from stopgap_harness.kit.workloads import server_fields, server_replies, server_setups
from stopgap_harness.kit.workloads import server_sessions as sessions
from stopgap_harness.kit.workloads.server_replies import FIRST, LAST, LAST_TWO
from stopgap_harness.kit.workloads.server_sessions import Session
from stopgap_harness.kit.workloads.workload import Dimensions, Given, Workload
from stopgap_harness.served_model.script import END
from stopgap_harness.wire.observations import DTYPES, IMPORTED_ELSEWHERE, refusal_of

_UNPARSED = [r'{"name":"f","arguments":{"v":"\w"}}', '{"name":"f"', "", "[1]", '{"v":1}']
# CALL stands for a whole call.
_SAID = [
    *("ab", "", "aaab END b.", "a\u00e9b END", "a<", "ab ", "CALL", "a<think>b</think>c."),
    *("a<th", "a<tool", "a</", "abb", "a END", "a\n", "aCALLb.", "CALL\nCALL"),
    *("<think>a END</think>b END", "a</think>b", "a <think>", "a <tool_call> b."),
    *("a </tool_call> b.", "<think>a<think>b</think>", "<think>hmCALL</think>c.", "<think>hmCALL"),
    *("<think>a <tool_call> b</think>CALL", "Use `<tool_call>` so:CALL", "a<tool_call>"),
    *(f"a<tool_call>{text}</tool_call>b." for text in _UNPARSED),
    *("<tool_call>{</tool_call>CALL", "CALL<tool_call>{", 'a<tool_call>{"name": "f'),
]
# Stops that overlap, that begin inside a false start, that never complete, and parts of markers.
_STOPS = [
    *([], ["END"], ["b"], ["b!"], ["aab", "!"], ["D", "N"], ["N", "D"], ["ND", " END"], [" E"]),
    *(["b "], ["b!", "bb!"], ["!", "END!"], ["<!", "0!"], ["ink", "</"], ["\u00e9"], ["us"]),
    *(["ND b!", "b"], ["a"], [""]),
    *([END], [FIRST], [LAST], [LAST_TWO], [f"{LAST}!"], [f"{LAST_TWO}!"]),
]


def _reply_of(session: Session) -> Answer | None:
    reply = session.replies[-1] if session.replies else None
    return reply if isinstance(reply, Answer) else None


def _is_refusal(reply: object) -> bool:
    return isinstance(reply, Refused) and reply.status < 500


def _as_read(reply: Answer) -> tuple[Any, ...]:
    calls = [(call.get("name"), json.loads(call["arguments"])) for call in reply.tool_calls]
    return reply.text, reply.reasoning, calls, reply.finish_reason


def _answer(session: Session) -> Any:
    if session.field_sent and any(map(_is_refusal, session.replies)):
        return refusal_of(session.field_sent[0])
    reply = _reply_of(session)
    if not (reply and (session.right or session.is_repeatable)):
        return None
    # With a stop, no rule says whether its tokens have entries.
    has_entries = reply.logprobs and session.is_repeatable and not session.has_stops
    return [*_as_read(reply), *([*map(list, reply.logprobs)] if has_entries else ())]


def _delivered(session: Session) -> dict[str, int]:
    """Each digit of the text, each call, and the end of a reply whose client has gone."""
    if not session.timeline or session.field_sent or (session.has_stops and not session.right):
        return {}
    if not session.replies:
        return {"the end of the reply": session.timeline.tokens}
    delivered, calls = dict[str, int](), 0
    for token, message in session.timeline.messages():
        text = "".join(message.get(key) or "" for key in ("text", "content", "reasoning"))
        delivered |= {f"the text {digit}": token for digit in digits if digit in text}
        for call in (message.get("tool_calls") or ()) if session.may_call else ():
            calls += 1
            delivered[f"call {calls}, {call['function']}"] = token
    return delivered


def _varied(given: Given) -> Dimensions:
    has_a_use = {
        **dict.fromkeys(["argument", "damage", "parser"], "CALL" in given.said),
        **dict.fromkeys(["history", "template"], "chat" in given.route),
        "has_a_turn_before": bool(given.history),
        "tool": given.tools in ("offered", "auto", "none"),
        "is_second_best": "XTC" in given.sampling,
        "beside_the_flag": bool(given.flag),
        "logprobs": bool(given.top_logprobs),
        "choice_at": given.choice != "none",
        "fails_at": given.failure in sessions.ERRORS,
        **dict.fromkeys(["before", "has_bias", "has_idle_penalties"], bool(given.penalty)),
    }
    return {name: values for name, values in SERVER.dimensions.items() if has_a_use.get(name, True)}


SERVER = Workload(
    "server",
    {
        "path": [*PATHS, "quantized", BY_NAME],
        "route": sorted(sessions.ROUTE),
        "cache": [None, "window", "recurrent", "nested"],
        "precision": DTYPES,
        "tells_its_size": [True, False],
        "flag": [None, *server_setups.FLAGS],
        "beside_the_flag": [None, "--prompt-concurrency=4", "--decode-concurrency=4"],
        "tokenizer": [*server_setups.TOKENIZERS],
        "template": [*server_setups.TEMPLATES],
        "parser": [*server_replies.MARKERS],
        "thread": ["main", IMPORTED_ELSEWHERE],
        # The prompt.
        "prompt": [*sessions.PROMPTS],
        "history": [None, *sessions.HISTORIES],
        "has_a_turn_before": [False, True],
        "before": ["", "pp", "q", "qpp", "pp........", "pp" + "." * 30, sessions.AT_THE_EDGE],
        "turn": [*sessions.TURNS],
        "repeats": [1, 2, 4],
        # What the model says.
        "said": _SAID,
        "said_first": ["", "CALL", "<think>hm</think>", "So.\n\n"],
        "has_tail": [False, True],
        "is_second_best": [False, True],  # At each step, another token is likelier.
        "argument": ["a", " a", "a<think>b", "a</think>b", "a<tool_call>b"],
        "damage": [None, *range(36)],
        "split": ["at markers", "merged", "spelled"],
        "choice": [*server_replies.CHOICES],
        "choice_at": [0, 1, 2],
        "ending": ["the end token", "the other end token", "the limit"],
        "failure": [None, *sessions.ERRORS, "every pass"],
        "fails_at": ["a later token", "the first token", "prefill"],
        # The request.
        "stops": _STOPS,
        "tools": ["absent", "offered", "auto", "none", "[]"],
        "tool": [*sessions.TOOLS],
        "sampling": [*sessions.SAMPLING],
        "penalty": [
            None,
            *([kind, n] for n in (20, 11, 99, 0) for kind in server_replies.PENALTIES),
        ],
        "has_bias": [False, True],
        "has_idle_penalties": [False, True],  # Of the other kinds, too slight to matter.
        "top_logprobs": [0, 1, 2, 10],
        "logprobs": [True, server_fields.ABSENT, False],
        "field": [None, *server_fields.FIELDS],
        "xtc_field": [None, *server_fields.XTC_FIELDS],
        # The clients.
        "client": ["stays", "half closes", *sessions.LEAVING],
        "neighbours": [*sessions.NEIGHBOURS],
    },
    sessions.run,
    _answer,
    _delivered,
    _varied,
    ways=("path", "route", "template"),
)


@SERVER.rule
def goes_on_serving(given: Given, session: Session) -> None:
    expect(str(session.ended or ""), "", "what ends the session")
    for each in session.beside:
        if not (given.failure and isinstance(each, Refused)):
            expect(getattr(each, "text", str(each)), sessions.THEIR_TEXT, "a neighbour's reply")


@SERVER.rule
def answers_as_it_should(given: Given, session: Session) -> None:
    """With a reply, or where something is wrong, with an error that the client can read."""
    field = session.field_sent
    for reply in session.replies:
        if field and _is_refusal(reply):
            expect(server_fields.must_be_served(field), False, f"a good request gets {reply}")
        elif not (isinstance(reply, Answer) or (given.failure and isinstance(reply, Refused))):
            violation(f"the request gets no reply: {reply}")
        elif field:
            expect(server_fields.must_be_refused(field), False, "a harmful value is taken")
        elif (
            given.failure
            and (given.stops, given.choice) == ([], "none")
            and given.ending != "the limit"
        ):
            expect(isinstance(reply, Refused), True, "the request ends in an error")


@SERVER.rule
def says_what_the_model_said(given: Given, session: Session) -> None:
    if session.right and not given.failure and given.client not in sessions.LEAVING:
        expect(bool(session.replies), True, f"there is a reply ({session.ended})")
        for reply in session.replies:
            found = _as_read(reply) if isinstance(reply, Answer) else str(reply)
            expect(found, tuple(session.right), "content, reasoning, calls and finish reason")


@SERVER.rule
def keeps_a_character_whole(given: Given, session: Session) -> None:
    reply = _reply_of(session)
    if reply and session.is_repeatable and given.choice == "padding within a character":
        expect("\ufffd" in reply.text + reply.reasoning, False, "the reply has a broken character")


@SERVER.rule
def shows_the_model_the_history(given: Given, session: Session) -> None:
    shown = reciting.shown.get(session.cue)
    if given.history and "chat" in given.route and shown and not session.field_sent:
        has_text = sessions.EARLIER in str(sessions.HISTORIES[given.history])
        expect(sessions.EARLIER in shown, has_text, "the prompt has the earlier message's text")
        if given.template == "none":  # A template prints what it likes.
            expect([each for each in ("None", "[{") if each in shown], [], "Python's words in it")


@SERVER.rule
def has_the_calls_that_it_announces(given: Given, session: Session) -> None:
    if (reply := _reply_of(session)) and reply.finish_reason == "tool_calls":
        expect(bool(reply.tool_calls), True, "with the finish reason tool_calls, there is a call")


@SERVER.rule
def sends_one_kind_of_packet(given: Given, session: Session) -> None:
    if (reply := _reply_of(session)) and len(reply.kinds) != 1:
        violation(f"the events of one stream are of the kinds {sorted(map(str, reply.kinds))}")


@SERVER.rule
def logprobs_name_the_tokens(given: Given, session: Session) -> None:
    reply, rolls = _reply_of(session), server_replies.CHOICES[given.choice]
    is_plain = "dice" in given.choice and not (given.penalty or session.field_sent or given.failure)
    if is_plain and given.top_logprobs and reply and reply.logprobs and given.prompt == "plain":
        entries = reply.logprobs[given.choice_at :][: len(rolls)]
        said = reply.text[given.choice_at :][: len(entries)]
        named = "".join(token or "?" for token, _ in entries)
        expect(named.startswith(said), True, "the entries name the reply's tokens")
        if not given.stops:  # The tokens of a stop have entries, and no text.
            expect(named.removesuffix(END), said, "the tokens that the entries name")
        rounding = 0.02 if given.precision == "bfloat16" else 0.005
        for (token, value), roll in zip(entries, rolls, strict=False):
            face = (
                "\0" if token == "\u0100" else str(token)
            )  # As a byte-level vocabulary writes it.
            is_close = abs(math.exp(value) - roll.get(face, 1)) < rounding
            expect(is_close, True, "the entries give their tokens' probabilities")


@SERVER.rule
def logprobs_are_of_what_was_said(given: Given, session: Session) -> None:
    reply = _reply_of(session)
    if given.is_second_best and given.top_logprobs and reply and session.is_repeatable:
        expect([each for each in reply.logprobs if each[0] == "#"], [], "entries of the likeliest")


@SERVER.rule
def keeps_its_limits(given: Given, session: Session) -> None:
    if given.flag:
        flag, limit = given.flag
        expect(max(session.most, limit), limit, f"the most under --{flag}")


@SERVER.rule
def lets_go_of_a_client(given: Given, session: Session) -> None:
    # A stream notices at its next chunk, which held text may put off. A call must not.
    is_in_a_call = session.may_call and (given.said_first, given.said) == ("", "a<tool_call>")
    is_watched = "streamed" not in given.route or is_in_a_call
    if given.client in sessions.LEAVING and session.timeline and is_watched:
        most = 0 if given.client == "closes in prefill" else sessions.UNREAD - 1
        is_early = session.timeline.tokens <= most and session.timeline.has_stopped
        expect(is_early, True, "generation ends once the client has gone")


@SERVER.rule
def says_when_it_is_down(given: Given, session: Session) -> None:
    if session.health and any(not _is_refusal(each) for each in session.replies):
        expect(session.health[0], 503, "/health while every forward pass raises")


@SERVER.rule
def says_when_it_is_up_again(given: Given, session: Session) -> None:
    if session.health and any(not _is_refusal(each) for each in session.replies):
        expect(session.health, [503, 200], "/health while nothing works, and afterwards")
