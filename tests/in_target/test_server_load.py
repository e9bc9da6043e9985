"""The patched server under a mix of good and bad requests."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from stopgap_harness.kit import Server
from stopgap_harness.kit.http.client import CHAT_ROUTES, COMPLETION, ROUTES
from stopgap_harness.served_model.folder import write_model
from stopgap_harness.served_model.script import Cue
from stopgap_harness.system.machine import platform_name
from stopgap_harness.wire.settings import ServerSettings

pytestmark = pytest.mark.on("==0.31.3", "==0.32.2")

# mlx-lm listens with a backlog of 5. Beyond that Linux makes a client wait, and macOS refuses it.
AT_ONCE = 8 if platform_name().startswith("linux") else 4
CUES = [cue for name, cue in vars(Cue).items() if name.isupper()]
GREEDY = [
    {},
    {},
    {"stop": "END"},
    {"stop": ["z!", "xy", ""]},
    {"logit_bias": {str(ord("q")): 10}},
    {"repetition_penalty": 1.3},
    {"logprobs": True, "top_logprobs": 3},
    {"seed": 3},
    {"stream_options": {}, "tools": {}, "chat_template_kwargs": []},
    {"max_completion_tokens": 2},
]
SAMPLED = [{}, {"top_k": 3}, {"top_p": 0.9}, {"xtc_probability": 1, "xtc_threshold": 0.1}]
NONSENSE = [float("nan"), float("inf"), -(10**400), "x", [[1]], {"a": None}]
NUMBERS = "temperature top_p top_k min_p max_tokens seed xtc_probability xtc_threshold top_logprobs"
NUMBERS += " presence_penalty repetition_penalty frequency_context_size num_draft_tokens"
BAD = [{field: value} for field in NUMBERS.split() for value in NONSENSE] + [
    {"xtc_threshold": 0.7, "xtc_probability": 1.0, "temperature": 1},
    {"xtc_probability": 1.5},
    {"top_k": 10**6, "temperature": 1},
    {"temperature": 1e-320},
    {"max_tokens": 0},
    {"max_completion_tokens": -1},
    {"seed": -(2**64)},
    {"stop": [1]},
    {"stop": "x" * 20_000},
    {"stop": "\ud800"},
    {"stop": {"a": 1}},
    {"logit_bias": {"100000": 1}},
    {"logit_bias": {"-5": 1}},
    {"logit_bias": {"1": float("nan")}},
    {"logit_bias": [1]},
    {"stream_options": "x", "stream": True},
    {"model": []},
    {"draft_model": {}},
    {"adapters": 7},
]
BAD_PROMPTS = ["", None, 7, [], [[-1]], {"a": 1}, "\ud800"]
BAD_CHATS = [{"messages": each} for each in [*BAD_PROMPTS, [{}], [{"content": [{"type": 1}]}]]] + [
    {"chat_template_kwargs": {"tokenize": False}},
    {"chat_template_kwargs": {"return_tensors": "np"}},
    {"tools": [1]},
]
NOT_JSON = [b"", b"{", b"[]", b"\xff\xfe", b"[" * 100_000]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    server = Server(ServerSettings(patched=True), write_model(tmp_path_factory.mktemp("model")))
    server.make_ready()
    yield server
    server.close()


def test_a_thousand_mixed_requests(server):
    chance = random.Random(0)

    def greedy(route):
        # Few prompts, some of them another's plus its reply, so that the cache is hit every way.
        prompt = chance.choice(["", "x", "xx"]) + chance.choice([*CUES, "bcd", "bc", "ppp"])
        return "greedy", (prompt, route, chance.choice([1, 2, 8])), chance.choice(GREEDY)

    def sampled(route):
        return "sampled", (Cue.DIE, route, 8), {"temperature": 1, **chance.choice(SAMPLED)}

    def bad(route):
        prompts = BAD_CHATS if route in CHAT_ROUTES else [{"prompt": p} for p in BAD_PROMPTS]
        return "bad", route, chance.choice(chance.choice([BAD, BAD, prompts, NOT_JSON]))

    def send(kind, where, fields):
        return server.refusal(where, fields) if kind == "bad" else server.complete(*where, **fields)

    kinds = chance.choices([greedy, sampled, bad], [5, 1, 4], k=1000)
    requests = [kind(chance.choice(ROUTES)) for kind in kinds]

    with ThreadPoolExecutor(AT_ONCE) as pool:
        replies = list(pool.map(lambda request: send(*request), requests))

    for request, reply in zip(requests, replies, strict=True):
        kind, _, fields = request
        if kind == "greedy":
            alone = send(*request)
            assert (reply.text, reply.reasoning, reply.finish_reason) == (
                (alone.text, alone.reasoning, alone.finish_reason)
            ), request
        elif kind == "sampled":
            assert len(reply.text) == 8 and set(reply.text) <= set("ABCD"), request
        else:
            assert reply is not None and reply.status == 400, request
            assert isinstance(fields, bytes) or next(iter(fields)) in reply.text, request


@pytest.mark.parametrize("field", ["model", "draft_model", "adapters"])
def test_what_cannot_be_loaded_is_named(server, field):
    refused = server.refusal(COMPLETION, {field: "./nowhere"})
    if refused is not None or field != "adapters":  # 0.32 ignores adapters for the default model.
        assert refused.status == 404 and field in refused.text
    server.make_ready()


def test_a_stream_whose_step_fails_says_so(server, tmp_path):
    broken = str(write_model(tmp_path, rope_traditional="neither"))
    assert server.refusal(COMPLETION, {"model": broken}).status == 500
    with pytest.raises(Exception, match="cut short by an error: generation failed"):
        server.ask(Cue.DIE, ROUTES[1], model=broken)
    server.make_ready()


def test_odd_requests_that_stock_serves_are_still_served(server):
    for fields in [
        {"logit_bias": {"5": float("-inf")}},
        {"max_tokens": 0, "max_completion_tokens": 1},
    ]:
        assert server.refusal(COMPLETION, fields) is None
