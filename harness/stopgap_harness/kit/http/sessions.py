"""What ordinary clients ask of any server, on any model. All of it is greedy."""

import json
import random
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from stopgap_harness.kit.http.answers import Json
from stopgap_harness.kit.http.client import CHAT_ROUTES, Client
from stopgap_harness.kit.http.failures import NoReply, NotUnderstood, Refused
from stopgap_harness.wire.serving import ALONE

_LENGTH = 16
_FAVOURED = {"logit_bias": {str(ord("z")): 100}}
_PENALIZED = {"repetition_penalty": 1.5, "presence_penalty": 0.3}
_SECONDS_TO_SETTLE = 0.1  # A server may fill its cache after the reply.


def text_of(length: int, seed: int) -> str:
    """For the tiny models, a character is a token."""
    chance = random.Random(seed)
    words = ("".join(chance.choices("etaoinshrdlu", k=5)) for _ in range(length // 6))
    return " ".join(words)


def said(*texts: str) -> Json:
    """The user begins, and the assistant has every second turn."""
    roles = ("user", "assistant")
    return {"messages": [{"role": roles[at % 2], "content": e} for at, e in enumerate(texts)]}


@dataclass
class Visitor:
    client: Client
    model: str
    announce: Callable[[str], None]  # Tokens that are fed from now on count for this request.
    _asked: list[tuple[str, Json, Any]] = field(default_factory=list)
    _broken: dict[str, str] = field(default_factory=dict)

    def visit(self, session: str) -> Json:
        self._asked, self._broken = [], {}
        if session.startswith(ALONE):
            self._ask("", json.loads(session.removeprefix(ALONE)))
        else:
            getattr(self, f"_{session.replace(' ', '_')}")()
        return {
            "kind": "wrong" if self._broken else "right",
            "broken": self._broken,
            "answer": [answer for *_, answer in self._asked],
            "requests": [[label, fields] for label, fields, _ in self._asked],
        }

    def _greedy(self) -> None:
        self._ask("a plain request", said(text_of(60, 1)))

    def _streamed(self) -> None:
        self._ask("a streamed request", said(text_of(60, 2)) | {"stream": True})

    def _second_turn(self) -> None:
        reply = self._ask("a first turn", said(first := text_of(300, 3)))
        self._ask("a second turn", said(first, reply, text_of(60, 4)))

    def _exact_repeat(self) -> None:
        first = self._ask("a long prompt", prompt := said(text_of(600, 5)))
        again = self._ask("a repeated prompt", prompt)
        self._expect(first == again, "a repeated prompt gets another reply")

    def _long_shared_prefix(self) -> None:
        system = [{"role": "system", "content": text_of(2300, 6)}]
        for label, seed in (("a long system prompt", 7), ("a prompt with a known prefix", 8)):
            self._ask(label, {"messages": system + said(text_of(60, seed))["messages"]})

    def _stop_strings(self) -> None:
        whole = self._ask("a request with no stop string", prompt := said(text_of(60, 9)))
        for stream in (False, True) if (stop := whole[6:8]) else ():
            label = f"a {'streamed ' * stream}request with a stop string"
            cut = self._ask(label, prompt | {"stop": [stop], "stream": stream})
            self._expect(stop not in cut, "a stop string is ignored")

    def _bias_after_a_plain_request(self) -> None:
        self._ask("a request before a bias", said(text_of(60, 10)))
        self._expect_biased(self._ask("a request with a bias", said(text_of(60, 11)) | _FAVOURED))
        self._ask("a request before a penalty", said(text_of(60, 12)))
        self._ask("a request with a penalty", said(text_of(60, 13)) | _PENALIZED)

    def _several_at_once(self) -> None:
        kinds: list[Json] = [{}, _FAVOURED, {"stream": True}, _PENALIZED]
        requests = [
            said(text_of(60 + 48 * at, 20 + at)) | kind | {"max_tokens": _LENGTH + 8 * at}
            for at, kind in enumerate(kinds)
        ]
        self.announce("")
        with ThreadPoolExecutor(len(requests)) as pool:
            answers = [*pool.map(self._answer, requests)]
        for fields, answer in zip(requests, answers, strict=True):
            self._note("one of several requests at once", fields, answer)

    def _client_that_leaves(self) -> None:
        self.announce("")
        body = said(text_of(60, 30)) | {"model": self.model, "temperature": 0, "max_tokens": 48}
        with suppress(NoReply):
            self.client.leave_early("chat/completions", body)
        label, fields = "a request after a client has left", said(text_of(60, 31))
        self._note(label, fields, self._answer(fields))

    def _ask(self, label: str, fields: Json) -> str:
        """Alone, so that its tokens can be counted. Returns all that the model said."""
        self.announce(label)
        answer = self._answer(fields)
        time.sleep(_SECONDS_TO_SETTLE)
        self._note(label, fields, answer)
        return str(answer.get("reasoning", "") + answer.get("text", ""))

    def _note(self, label: str, fields: Json, answer: Json) -> None:
        self._asked.append((label, fields, answer))
        self._expect("failed" not in answer, f"{label} fails")

    def _answer(self, fields: Json) -> Json:
        route, length = CHAT_ROUTES[fields.get("stream", False)], fields.get("max_tokens", _LENGTH)
        try:
            reply = self.client.generate(route, self.model, "", length, fields | {"temperature": 0})
        except Refused as refusal:
            return {"failed" if refusal.status >= 500 else "refused": f"HTTP {refusal.status}"}
        except (NoReply, NotUnderstood) as failure:
            return {"failed": type(failure).__name__}
        return {"text": reply.text, "reasoning": reply.reasoning, "finish": reply.finish_reason}

    def _expect_biased(self, reply: str) -> None:
        is_periodic = not reply or reply in (reply + reply)[1:-1]
        self._expect(is_periodic, "a bias does not act on every token")

    def _expect(self, holds: bool, otherwise: str) -> None:
        if not holds:
            self._broken[otherwise] = otherwise
