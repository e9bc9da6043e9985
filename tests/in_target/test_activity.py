"""activity() on real traffic: 0 without a patch's fault, and more with it."""

import contextlib
import importlib
import multiprocessing

import pytest

import mlx_stopgap
from mlx_stopgap._core.activity import counts
from mlx_stopgap._core.catalog import PATCHES
from stopgap_harness.kit import Counter, small_model
from stopgap_harness.kit.greedy import decode, speculate
from stopgap_harness.kit.http.failures import Refused
from stopgap_harness.kit.http.in_process import InProcessServer
from stopgap_harness.kit.http.reciter import Reciter, tokens_of
from stopgap_harness.kit.http.routes import CHAT
from stopgap_harness.kit.processors import Grammar
from stopgap_harness.served_model.folder import write_model

pytestmark = pytest.mark.on("==0.31.3", "==0.32.2")
COUNTER = Counter.scripted()
XTC = {"temperature": 1.0, "xtc_probability": 1.0, "xtc_threshold": 0.1}


@pytest.fixture(autouse=True)
def _patched(_stock_again):
    counts.clear()
    mlx_stopgap.apply()


def changes():
    return {id: count for id, count in mlx_stopgap.activity().items() if count}


@pytest.fixture
def ask(tmp_path):
    server = InProcessServer(["--model", str(write_model(tmp_path))])

    def ask(**fields):
        body = {"prompt": "b", "max_tokens": 1} | fields
        with contextlib.suppress(Refused):
            return server.receive(server.send("completions", body)).text

    yield ask
    server.close()


def test_every_patch_has_a_count_or_none():
    found = mlx_stopgap.activity()
    assert list(found) == list(PATCHES) and set(found.values()) == {0, None}
    assert {found[id] for id, patch in PATCHES.items() if patch.kind == "protocol"} == {0}
    assert (found["padding-jamba"], found["recurrent-graph-growth"]) == (None, None)


@pytest.mark.parametrize(
    ("patch", "fields"),
    [
        ("server-bad-requests", {"prompt": ""}),
        ("server-bad-requests", {"seed": 2**64}),
        ("server-client-requests", {"temperature": None}),
        ("server-client-requests", {"prompt": ["b"]}),
        ("server-bad-requests", {"top_k": 10**6, "temperature": 1.0}),
        ("server-bad-requests", {"stream": True, "stream_options": {}}),
        ("server-xtc-validation", {"xtc_threshold": 0.7}),
        ("server-xtc-validation", {"xtc_probability": 0}),
        pytest.param("server-xtc-special-tokens", XTC, marks=pytest.mark.on("==0.31.3")),
    ],
)
def test_each_request_with_the_fault_counts_and_only_the_first_is_logged(
    ask, caplog, patch, fields
):
    assert ask(temperature=0.01) and ask(seed=1) and changes() == {}
    ask(**fields)
    ask(**fields)
    assert changes() == {patch: 2}
    (line,) = (each.getMessage() for each in caplog.records if each.name == "mlx_stopgap")
    assert line.startswith(f"{patch} changed an outcome: ")


CALL = '<tool_call>{"name":"f","arguments":{}}</tool_call>'
WITH_TOOLS = {"tools": [{"function": {"name": "f"}}]}


@pytest.mark.parametrize(
    ("patch", "said", "fields"),
    [
        (None, f"<think>a</think>b{CALL}c", WITH_TOOLS),
        (None, "aENDb", {"stop": "END"}),
        (None, "ab", {"logprobs": True, "top_logprobs": 2}),
        ("server-markers", CALL, {}),
        ("server-markers", "<tool_call>{</tool_call>", WITH_TOOLS),
        ("server-text-matching", ["a", "END", "b"], {"stop": "END"}),
        pytest.param("server-held-back-text", "a<", {}, marks=pytest.mark.on("==0.32.2")),
        ("server-failed-step", ["a", RuntimeError("planted")], {}),
        (
            "server-logprobs-token",
            [{"a": 0.5, "b": 0.25, "c": 0.25}] * 30,
            {"logprobs": True, "top_logprobs": 2, "temperature": 1.0},
        ),
    ],
)
def test_a_reply_counts_only_if_it_differs_from_mlx_lms(patch, said, fields):
    with contextlib.suppress(Refused):
        Reciter().say(tokens_of(said) if isinstance(said, str) else said, CHAT, **fields)
    assert changes() == ({patch: 1} if patch else {})


@pytest.mark.parametrize(("text", "count"), [("a", {}), (" a", {"tool-arguments": 1})])
def test_a_call_counts_only_if_a_value_is_mended(text, count):
    parse = importlib.import_module("mlx_lm.tool_parsers.glm47").parse_tool_call
    parse(f"f<arg_key>v</arg_key><arg_value>{text}</arg_value>", WITH_TOOLS["tools"])
    assert changes() == count


def test_an_exact_cache_hit_counts(ask):
    reply = ask()
    assert changes() == {}
    ask(prompt="b" + reply)
    assert changes() == {"server-exact-cache-hit": 1}


def test_a_padding_token_counts(tmp_path):
    importlib.import_module("mlx_lm.server")
    tokenizer = importlib.import_module("mlx_lm.utils").load_tokenizer(write_model(tmp_path))
    pieces = importlib.import_module("mlx_lm.tokenizer_utils").SPMStreamingDetokenizer(tokenizer)
    pieces.add_token(len(pieces.tokenmap) - 1)
    assert changes() == {}
    pieces.add_token(len(pieces.tokenmap))
    assert changes() == {"server-padding-token": 1}


@pytest.mark.on("==0.31.3")
def test_an_empty_slot_counts_only_beside_a_request_with_processors(engine):
    used = engine(COUNTER.model)
    used.run(COUNTER.request())
    assert changes() == {}
    used.submit(COUNTER.request())
    used.step()
    used.run(COUNTER.request(3, processors=(lambda: Grammar([1], [2], [3]),)))
    assert changes() == {"empty-processor-slots": 1}


@pytest.mark.on("==0.32.2")
def test_a_match_counts_once_it_is_read(engine):
    first, last = engine(COUNTER.model).run(COUNTER.request(stops=((2,),))).responses
    assert (first.match_sequence, changes()) == (None, {})
    assert (last.match_sequence, changes()) == ((2,), {"stop-match-sequence": 1})


@pytest.mark.usefixtures("uncompiled")
def test_speculation_counts_only_where_a_cache_would_have_been_wrong():
    model, draft = small_model("gemma3_text"), small_model("gemma3_text", seed=1)
    decode(model, [1] * 12, 4)
    speculate(model, model, [1, 2], 1, spare=3)  # It stops at a draft that both caches hold.
    assert changes() == {}
    speculate(model, draft, [1, 2], 1)
    assert changes() == {"speculative-cache-length": 1}
    speculate(model, draft, [1] * 12, 4)
    assert changes()["speculative-sliding-window"] == 1


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_counts_for_itself():
    PATCHES["server-exact-cache-hit"].note_change("before the fork")
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply(changes) == {} != changes()
