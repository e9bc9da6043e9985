"""What the served model says for an input, and the reply that is right for that."""

import math
import re
from string import digits
from typing import Any, NamedTuple

from stopgap_harness.kit.checks import NotApplicable
from stopgap_harness.kit.http.reciter import IDS, Said, tokens_of
from stopgap_harness.kit.workloads.call_writers import WRITERS, damaged
from stopgap_harness.kit.workloads.workload import Given
from stopgap_harness.served_model.script import END, END_THINK, OTHER_END, THINK

PADDING = 300  # The tokens that a padded model has beyond its tokenizer's.
# By name, the kind of each and its value. A reward is a penalty that favours what was said.
PENALTIES = {
    "repetition": ("repetition", 2.0),
    "presence": ("presence", 1.5),
    "frequency": ("frequency", 0.6),
    "repetition as a reward": ("repetition", 0.5),
    "presence as a reward": ("presence", -1.5),
    "frequency as a reward": ("frequency", -1.5),
}
# In a stop, these stand for characters of whatever is said.
FIRST, LAST, LAST_TWO = "<first>", "<last>", "<last two>"
# By parser, the markers around a call.
MARKERS = {
    **dict.fromkeys(["json_tools", "glm47", "qwen3_coder"], ("<tool_call>", "</tool_call>")),
    "mistral": ("[TOOL_CALLS]", ""),
}
# The likeliest token changes at each step, so that a sampler that is stuck picks others too.
ROLLS = [dict(zip(faces, (0.28, 0.26, 0.24, 0.22), strict=True)) for faces in ("wxyz", "zyxw") * 6]
_LOGITS = {"p": 4.0, "q": 3.0}
_LIKELIEST = {"a newline": "\n", "the end": END, "the other end": OTHER_END, "a letter": "b"}
# Steps at which the model has a choice, or says what the tokenizer lacks.
CHOICES: dict[str, list[Any]] = {
    "none": [],
    "p or q": [{token: math.exp(logit) for token, logit in _LOGITS.items()}] * 3,
    "dice": ROLLS,
    "dice with the end": [{"w": 0.51, END: 0.49}] * 12,
    # The model takes token 0 for padding, so it rolls again until it gets another.
    "dice with token 0": [{"w": 0.51, "\0": 0.49}] * 12,
    **{name: [{token: 0.6, "c": 0.35, "d": 0.05}] for name, token in _LIKELIEST.items()},
    "padding": [len(IDS)],
    "the last padding": [len(IDS) + PADDING - 1],
    "padding twice": [len(IDS), len(IDS) + 1],
    "padding within a character": ["<0xC3>", len(IDS), "<0xA9>"],
}


class Right(NamedTuple):
    content: str
    reasoning: str
    calls: list[tuple[str, Any]]
    finish_reason: str


def steps_of(given: Given) -> list[Said]:
    """Without the end token."""
    text = _split(_text(given), given.split)
    if given.is_second_best:
        text = [{each: 0.35, "#": 0.6, "$": 0.05} for each in text]
    return [*"ab"[: given.choice_at], *CHOICES[given.choice], *text]


def stops_of(given: Given) -> list[str]:
    text = _text(given)
    meanings = {FIRST: text[:1], LAST: text[-1:], LAST_TWO: text[-2:]}
    return [
        re.sub("|".join(meanings), lambda word: meanings[word[0]], each) for each in given.stops
    ]


def _call(given: Given) -> str:
    inner = WRITERS[given.parser].write("f", {"v": given.argument, "w": "b"})
    return inner.join(MARKERS[given.parser])


def _text(given: Given) -> str:
    text, call, tail = (
        str(given.said_first + given.said),
        _call(given),
        digits if given.has_tail else "",
    )
    if given.damage is not None:
        if "CALL" not in text or given.damage >= len(calls := [*damaged(call)]):
            raise NotApplicable("there is no such tag to damage")
        before, _, after = text.partition("CALL")
        return before + str(calls[int(given.damage)]) + after.replace("CALL", call) + tail
    return text.replace("CALL", call) + tail


def _split(text: str, how: str) -> list[Said]:
    if how == "merged":
        longest_first = sorted((each for each in IDS if len(each) > 1), key=len, reverse=True)
        pieces = re.findall("|".join([*map(re.escape, longest_first), "."]), text, re.DOTALL)
    else:
        pieces = tokens_of(text) if how == "at markers" else list(text)
    return [token for piece in pieces for token in ([piece] if piece in IDS else piece.encode())]


def right_reply(given: Given, prompt: str, is_thinking: bool, may_call: bool) -> Right | None:
    """None where it is not known. `prompt` is the text that the penalties see."""
    is_sampled = given.sampling == "warm" or (given.choice == "dice" and given.sampling != "greedy")
    if given.damage is not None or "padding" in given.choice or "dice with" in given.choice:
        return None
    if given.choice != "none" and (is_sampled or (given.penalty and given.choice != "p or q")):
        return None
    text = "ab"[: given.choice_at]
    for step in CHOICES[given.choice]:
        if (token := _chosen(step, given, prompt + text)) in (END, OTHER_END):
            return _divided(given, text, is_thinking, may_call, is_cut=False)
        text += token
    return _divided(given, text + _text(given), is_thinking, may_call, given.ending == "the limit")


def _chosen(step: dict[str, float], given: Given, seen: str) -> str:
    logits = {token: math.log(weight) for token, weight in step.items()}
    if given.penalty:
        kind, context = given.penalty
        logits = {t: _penalised(logits[t], kind, seen[-context:].count(t)) for t in logits}
    total = sum(map(math.exp, logits.values()))
    ranked = sorted(logits, key=logits.__getitem__, reverse=True)
    likely = [token for token in ranked if math.exp(logits[token]) / total > 0.1]
    is_spared = ranked[0] in ("\n", END, OTHER_END)
    return likely[-1] if "XTC" in given.sampling and not is_spared else ranked[0]


def _penalised(logit: float, penalty: str, count: int) -> float:
    kind, value = PENALTIES[penalty]
    if kind == "repetition":
        return logit / value if count else logit
    return logit - value * (count if kind == "frequency" else min(count, 1))


def _divided(given: Given, text: str, is_thinking: bool, may_call: bool, is_cut: bool) -> Right:
    # Part of a marker is no stop. Of the stops that end first, the longest counts.
    bare = re.sub(r"</?think>|</?tool_call>", lambda marker: "\0" * len(marker[0]), text)
    stops = [stop for stop in stops_of(given) if stop and stop in bare]
    spans = [(bare.find(stop) + len(stop), bare.find(stop)) for stop in stops]
    text = text[: min(spans)[1]] if spans else text
    call = _call(given) if may_call else "\0"
    parts, calls, may_close = {False: "", True: ""}, [], is_thinking
    for piece in re.split(f"({re.escape(call)}|</?think>)", text):
        if piece == call:
            calls.append(("f", {"v": given.argument, "w": "b"}))
            is_thinking = False
        elif piece == THINK and not is_thinking:
            is_thinking = may_close = True
        elif piece == END_THINK and may_close:
            is_thinking = may_close = False
        else:
            parts[is_thinking] += piece
    finish_reason = "length" if is_cut and not spans else "tool_calls" if calls else "stop"
    return Right(parts[False], parts[True] if "chat" in given.route else "", calls, finish_reason)
