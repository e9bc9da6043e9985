"""No request ends generation for the others."""

import json
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from stopgap_harness.kit import Server, control, expect, inputs, scenario, violation
from stopgap_harness.kit.http.client import CHAT, COMPLETION, ROUTES, Route
from stopgap_harness.kit.http.failures import Dropped, NoReply, Refused
from stopgap_harness.served_model.folder import write_model
from stopgap_harness.served_model.script import Cue
from stopgap_harness.served_model.tokenizer import SENTENCEPIECE_DECODER

NAN = float("nan")
# Each of these can only be wrong. The first key is the field at fault.
WRONG_FIELDS: list[dict[str, Any]] = [
    {"stop": 5},
    {"stop": [["x"]]},
    {"temperature": "hot"},
    {"temperature": -1},
    {"top_p": 2, "temperature": 1},
    {"min_p": NAN, "temperature": 1},
    {"max_tokens": -3},
    {"seed": "one"},
    {"seed": 2**70, "temperature": 1},
    {"logit_bias": {"5": None}},
    {"logit_bias": {"99999999999999999999": 1}},
    {"stream_options": 1, "stream": True},
]
WRONG_PROMPTS: list[tuple[Route, dict[str, Any]]] = [
    (COMPLETION, {"prompt": None}),
    (COMPLETION, {"prompt": {"a": 1}}),
    (CHAT, {"messages": []}),
    (CHAT, {"messages": [7]}),
    (CHAT, {"messages": [{"role": "user", "content": [7]}]}),
]


@scenario("server-survives-bad-request", faulty_in=">=0.30.7", may_crash=True)
@inputs(
    "server",
    "goes_on_serving",
    {"field": ["prompt", ""], "route": "completions, streamed"},
    {"field": ["seed", -1], "path": "seeded"},
)
def test_a_bad_request_harms_no_other(server: Server) -> None:
    """After an empty prompt, or a top_k above the vocabulary size, plain requests are served."""
    cases: list[tuple[Route, dict[str, Any]]] = [(route, {"prompt": ""}) for route in ROUTES[:2]]
    cases += [(route, {"top_k": 10**6, "temperature": 1}) for route in ROUTES]
    cases += [(COMPLETION, {"max_tokens": 0}), (COMPLETION, {"stop": [[1]]})]

    def neighbour() -> str:
        try:
            return server.ask(Cue.P_OR_Q, max_tokens=16).text
        except Refused as refused:
            return str(refused)

    control(neighbour() == "p" * 16, "a plain request is served")

    for route, fields in cases:
        with server.must_survive(f"a request with {fields}"):
            send(server, route, fields)
            calls: list[Callable[[], Any]] = [neighbour, partial(send, server, route, fields)]
            beside, _ = server.together(calls)
        expect(beside, "p" * 16, f"the reply beside a request with {fields}")


@scenario("server-names-bad-field", faulty_in=">=0.30.7", may_crash=True)
def test_a_bad_request_is_told_why(server: Server) -> None:
    """A request with a wrong field gets a 4xx that names the field."""
    control(all(server.refusal(route, {}) is None for route in ROUTES), "good requests are served")

    cases: list[tuple[Sequence[Route], dict[str, Any]]] = [(ROUTES, each) for each in WRONG_FIELDS]
    for routes, fields in cases + [([route], fields) for route, fields in WRONG_PROMPTS]:
        field = next(iter(fields))
        with server.must_survive(f"a request with {fields}"):
            try:
                refusals = [server.refusal(route, fields) for route in routes]
            except Dropped:
                violation(f"the connection is dropped, with no answer to {fields}")
        for refused in refusals:
            if refused is None and not server.is_ours:
                continue  # A server may ignore a field that it does not support.
            named = refused is not None and refused.status // 100 == 4 and field in refused.text
            expect(named, True, f"a 4xx names {field} in {fields}, given {refused or 'HTTP 200'}")


@scenario("server-odd-requests", faulty_in=">=0.30.7", may_crash=True)
def test_what_is_missing_or_unreadable_is_named(server: Server) -> None:
    """A missing prompt, a body that is not text and an unknown model each get a clear 4xx."""
    server.require(server.is_ours, "mlx-lm's own rules for models and stops")
    cases: list[tuple[Route, Any, str]] = [
        (COMPLETION, b"{}", "prompt"),
        (CHAT, b"{}", "messages"),
        (COMPLETION, b'{"prompt": "\xff"}', "body"),
        (COMPLETION, {"draft_model": "/nowhere"}, "draft_model"),
    ]
    control(server.refusal(COMPLETION, {}) is None, "a good request is served")

    for route, body, field in cases:
        with server.must_survive(f"the request {body!r}"):
            refused = send(server, route, body)
        is_named = isinstance(refused, Refused) and refused.status // 100 == 4
        # A message about the body need not use that word.
        is_named &= field == "body" or field in str(refused)
        expect(is_named, True, f"a 4xx names {field} in {body!r}, given {refused}")
    expect(server.ask(Cue.P_OR_Q, max_tokens=4, stop=["", "z"]).text, "pppp", "with an empty stop")


@scenario("server-survives-failed-step", faulty_in=">=0.30.7", may_crash=True)
def test_a_step_that_raises(server: Server, tmp_path: Path) -> None:
    """After a request for a model that loads but cannot run, plain requests are served."""
    server.require(server.is_ours, "loading a model from the harness's own folder")
    sound = write_model(tmp_path / "sound")
    broken = write_model(tmp_path / "broken", rope_traditional="neither")
    control(server.refusal(COMPLETION, {"model": str(sound)}) is None, "another model is served")

    with server.must_survive("a request whose forward pass raises"):
        refused = send(server, COMPLETION, {"model": str(broken)})

    status = refused.status if isinstance(refused, Refused) else None
    control(refused is not None and status != 404, "the broken model loads, and then fails")
    expect(server.ask(Cue.P_OR_Q, max_tokens=4).text, "pppp", "the next reply")


@scenario("server-survives-padding-token", faulty_in=">=0.30.7", may_crash=True)
@inputs(
    "server",
    "answers_as_it_should",
    {"choice": "padding", "tokenizer": "sentencepiece"},
    {
        "choice": "the last padding",
        "tokenizer": "sentencepiece, stripping",
        "path": "seeded",
        "choice_at": 2,
        "said": "",
    },
)
def test_a_token_that_the_tokenizer_lacks(server: Server, tmp_path: Path) -> None:
    """A request is served that samples a row of the model beyond its SentencePiece vocabulary."""
    server.require(server.is_ours, "loading a model from the harness's own folder")
    file = write_model(tmp_path) / "tokenizer.json"
    tokenizer = json.loads(file.read_text()) | {"decoder": SENTENCEPIECE_DECODER}
    padding = tokenizer["model"]["vocab"].pop(tokenizer["added_tokens"].pop()["content"])
    file.write_text(json.dumps(tokenizer))
    model = str(tmp_path)
    control(send(server, COMPLETION, {"model": model}) is None, "the model is served")

    with server.must_survive("a request that samples a padding token"):
        failure = send(server, COMPLETION, {"model": model, "logit_bias": {str(padding): 100}})

    expect(failure and str(failure), None, "the request's failure")


@scenario("server-exact-cache-hit", faulty_in=">=0.30.7", may_crash=True)
@inputs(
    "server",
    "says_what_the_model_said",
    {"turn": "second", "cache": None},
    {"turn": "second", "cache": "window", "path": "seeded"},
    {"turn": "second", "cache": "recurrent", "repeats": 2},
)
def test_a_prompt_that_the_cache_holds_exactly(server: Server) -> None:
    """A prompt that equals an earlier prompt plus its reply is served."""
    for route in ROUTES:
        for fields in ({}, {"seed": 1}):  # mlx-lm serves a seeded request outside the batch.
            prompt = server.prompt(Cue.SAYS_END)
            reply = server.complete(prompt, route, 2, **fields).text
            control(reply == "cd", "the first request is served")

            with server.must_survive("a prompt that its cache holds exactly"):
                try:
                    answer = server.complete(prompt + reply, route, 3, **fields)
                except Dropped:
                    violation("the connection is dropped on a prompt that the cache holds exactly")

            expect(answer.text.lstrip(), "ENDx", f"the reply that continues it ({route})")


def send(server: Server, route: Route, fields: dict[str, Any] | bytes) -> Exception | None:
    """Return why the request was not served, if it was not."""
    try:
        return server.refusal(route, fields)
    except NoReply as failure:
        return failure
