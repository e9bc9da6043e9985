"""A server's reply, read from any endpoint into one form. Nothing is repaired or trimmed."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from stopgap_harness.kit.http.failures import CutShort

Json = dict[str, Any]


@dataclass
class Answer:
    text: str = ""
    reasoning: str = ""
    tool_calls: list[Json] = field(default_factory=list)
    finish_reason: str | None = None
    logprobs: list[tuple[str | None, float]] = field(default_factory=list)
    completion_tokens: int | None = None
    cached_tokens: int | None = None
    call_ids: list[str] = field(default_factory=list, compare=False)
    kinds: set[str | None] = field(default_factory=set, compare=False)  # Each packet's `object`.


def read_completion(packets: Iterable[Json]) -> Answer:
    """Takes the one packet of a reply, or all those of a stream."""
    answer = Answer()
    for packet in packets:
        answer.kinds.add(packet.get("object"))
        for choice in packet["choices"]:
            message = choice.get("delta") or choice.get("message") or {}
            answer.text += choice.get("text") or message.get("content") or ""
            answer.reasoning += message.get("reasoning_content") or message.get("reasoning") or ""
            for call in message.get("tool_calls") or ():
                answer.tool_calls.append(call["function"])
                answer.call_ids.append(call.get("id"))
            answer.logprobs += _logprobs(choice.get("logprobs") or {})
            answer.finish_reason = choice.get("finish_reason") or answer.finish_reason
        if packet.get("usage"):
            answer.completion_tokens = packet["usage"].get("completion_tokens")
            details = packet["usage"].get("prompt_tokens_details") or {}
            answer.cached_tokens = details.get("cached_tokens")
    return _whole(answer)


def read_response(response: Json) -> Answer:
    answer = Answer(finish_reason=response["status"])
    for item in response["output"]:
        text = "".join(p.get("text", "") for p in item.get("content") or item.get("summary") or ())
        if item["type"] == "reasoning":
            answer.reasoning += text
        else:
            answer.text += text
    return _whole(answer)


def read_response_events(events: Iterable[Json]) -> Answer:
    answer = Answer()
    for event in events:
        kind = event["type"].removeprefix("response.")
        if kind == "output_text.delta":
            answer.text += event["delta"]
        elif kind in ("reasoning_text.delta", "reasoning_summary_text.delta"):
            answer.reasoning += event["delta"]
        elif kind in ("completed", "incomplete"):
            answer.finish_reason = kind
    return _whole(answer)


def _logprobs(logprobs: Json) -> list[tuple[str | None, float]]:
    if "tokens" in logprobs:
        return list(zip(logprobs["tokens"], logprobs["token_logprobs"], strict=True))
    return [(entry.get("token"), entry["logprob"]) for entry in logprobs.get("content") or ()]


def _whole(answer: Answer) -> Answer:
    if answer.finish_reason in (None, "failed", "error"):
        raise CutShort("the reply was cut short: it never gave a finish reason")
    return answer
