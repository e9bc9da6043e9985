"""However tokens split a reply, the patched server loses none of it and leaks no stop or marker."""

import json
import re
import shutil
from pathlib import Path

import mlx_lm
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from packaging.version import Version

import mlx_stopgap
from stopgap_harness.kit import Server, workload
from stopgap_harness.kit.http.client import CHAT_ROUTES, ROUTES
from stopgap_harness.served_model.folder import write_model
from stopgap_harness.served_model.script import END, says
from stopgap_harness.served_model.tokenizer import SENTENCEPIECE_DECODER, vocabulary
from stopgap_harness.wire.settings import ServerSettings

CALL = '<tool_call>{"name":"f","arguments":{}}</tool_call>'
WORDS = ["a", "aa", "b", " ", "<", "</", "é", "END", "<think>", "</think>"]
STOPS = ["END", "aab", "ab", "b ", " E", "é<", "<t!", "a!", "k>a", "</think>", "D", ">", "</"]
# Any two words side by side, or a call between two, can share a token.
SAMPLES = [a + b for a in WORDS for b in WORDS] + [a + CALL[:13] for a in WORDS]
SAMPLES += [CALL[-14:] + a for a in WORDS] + [CALL, "a</think>b"]
PIECES = {s[i:j] for s in SAMPLES for i in range(len(s)) for j in range(i + 1, len(s) + 1)}
SCRIPT = says(*sorted(PIECES))
IDS = vocabulary(SCRIPT)
# Earlier servers set reasoning apart only if the prompt opened it.
HAS_STATES = Version(mlx_lm.__version__) >= Version("0.31.2")
SEARCHES_TEXT = Version(mlx_lm.__version__) >= Version("0.32.0")
ROUTES_FOR_CALLS = [route for route in CHAT_ROUTES if SEARCHES_TEXT or not route.stream]


@pytest.fixture(scope="module")
def recite(tmp_path_factory):
    folder = write_model(tmp_path_factory.mktemp("model"), SCRIPT, model_file="reciter.py")
    shutil.copy(Path(__file__).with_name("reciter.py"), folder)
    server = Server(ServerSettings(patched=True), folder, ["--trust-remote-code"])

    def ask(pieces, route, **fields):
        prompt = server.prompt("")
        template = 1 + len("user: ") if route in CHAT_ROUTES else 0
        tokens = [IDS[piece] for piece in [*pieces, END.encode()]]
        script = {"prompt_length": template + len(prompt), "tokens": tokens}
        (folder / "says.json").write_text(json.dumps(script))
        usage = {"stream_options": {"include_usage": True}} if route.stream else {}
        return server.complete(prompt, route, **fields, **usage)

    yield ask
    server.close()


@st.composite
def tokenized(draw, words):
    """Some text, cut anywhere, even inside a character."""
    rest, pieces = "".join(draw(st.lists(st.sampled_from(words), max_size=7))).encode(), []
    while rest:
        known = [rest[:n] for n in range(len(rest), 0, -1) if rest[:n] in IDS]
        pieces.append(draw(st.sampled_from(known)))
        rest = rest[len(pieces[-1]) :]
    return pieces


def until_stop(pieces, stops):
    """The text before the first stop, and whether there was one."""
    # From 0.31.2, mlx-lm itself ends the reply on a stop's own tokens, here its bytes.
    spelled = [[bytes([byte]) for byte in stop.encode()] for stop in stops if stop != "</think>"]
    ends = [n for n in range(len(pieces) + 1) for s in spelled if pieces[:n][-len(s) :] == s]
    ends *= HAS_STATES
    # Its detokenizer drops a reply's first space.
    text = b"".join(pieces[: min(ends, default=None)]).decode().removeprefix(" ")
    inside = {n for m in re.finditer("</?think>", text) for n in range(m.start() + 1, m.end())}
    for end in sorted(set(range(len(text) + 1)) - inside):
        starts = {end - len(stop) for stop in stops if text[:end].endswith(stop)} - inside
        if starts:
            return text[: min(starts)], True
    return text, bool(ends)


def parts(text):
    if not HAS_STATES:
        return text, ""
    thought = r"<think>(.*?)(?:</think>|$)"
    return re.sub(thought, "", text), "".join(re.findall(thought, text))


def is_beyond_doubt(pieces):
    """Where mlx-lm matches tokens, a marker in other tokens after a space is left as text."""
    may_be_a_mention = re.search(b" </?think>", b"".join(pieces)) and not SEARCHES_TEXT
    return pieces[:1] != [b" "] and not may_be_a_mention


@settings(max_examples=120)
@given(
    pieces=tokenized(WORDS).filter(is_beyond_doubt),
    stops=st.lists(st.sampled_from(STOPS), max_size=3),
    route=st.sampled_from(ROUTES),
    unbatched=st.booleans(),
    at_the_limit=st.booleans(),
)
@example([b"<think>", b"a", b"</think>", b"b"], [">", "</"], ROUTES[2], False, False)
@example([b"a", b"b"], ["aab"], ROUTES[0], False, False)
@example([b"<", b"<think>", b"a</think>b"], [], ROUTES[2], False, False)
@example([b"a", b" ", b"</think>"], ["</think>"], ROUTES[3], False, False)
def test_stops_and_thinking(recite, pieces, stops, route, unbatched, at_the_limit):
    limit = len(pieces) if at_the_limit and pieces else 99
    fields = {"seed": 1} if unbatched else {}

    answer = recite(pieces, route, max_tokens=limit, stop=stops, **fields)

    text, stopped = until_stop(pieces, stops)
    content, reasoning = parts(text)
    assert answer.text == content
    assert answer.reasoning == (reasoning if route in CHAT_ROUTES else "")
    assert answer.finish_reason == ("stop" if stopped or limit == 99 else "length")
    most = min(limit, len(pieces) + 1)
    assert 0 < answer.completion_tokens <= most if stopped else answer.completion_tokens == most


@settings(max_examples=40)
@given(pieces=tokenized(["a", "b", "<", CALL]), route=st.sampled_from(ROUTES_FOR_CALLS))
def test_tool_calls(recite, pieces, route):
    text = b"".join(pieces).decode()

    answer = recite(pieces, route, max_tokens=999, tools=[{"function": {"name": "f"}}])

    assert answer.text == text.replace(CALL, "")
    assert answer.tool_calls == [{"name": "f", "arguments": "{}"}] * text.count(CALL)
    assert answer.finish_reason == ("tool_calls" if CALL in text else "stop")


def test_logprobs_have_one_entry_a_token(recite):
    pieces = [b"a<", b"think>", b"a</think>b", b"aEND"]
    answer = recite(pieces, ROUTES[2], max_tokens=9, stop="EN", logprobs=True, top_logprobs=2)
    assert [token.encode() for token, _ in answer.logprobs] == pieces
    assert answer.completion_tokens == len(pieces)


METASPACE = {"type": "Metaspace", "replacement": "\u2581", "prepend_scheme": "always"}


@pytest.mark.on("==0.31.3", "==0.32.2")
@pytest.mark.parametrize("decoder", [METASPACE, SENTENCEPIECE_DECODER])
def test_the_other_detokenizers(tmp_path, decoder):
    file = write_model(tmp_path, says("a", "b", "#", "_c", "#d#", "_e", "fg")) / "tokenizer.json"
    text = file.read_text().replace('"#"', r'"\n"').replace('"#d#"', r'"d\n"')
    text = text.replace('"_c"', '"\u2581c"').replace('"_e"', '"\u2581e"')
    file.write_text(json.dumps(json.loads(text) | {"decoder": decoder}))
    # mlx-lm's fallback detokenizer takes each line for a new text, and drops its first space.
    whole = "b\ncd\nefg" if decoder is METASPACE else "b\n cd\n efg"
    server = Server(ServerSettings(patched=True), tmp_path)
    try:
        for fields, expected in [({}, whole), ({"stop": "g!"}, whole), ({"stop": "g"}, whole[:-1])]:
            assert set(server.texts("a", **fields).values()) == {expected}
    finally:
        server.close()


@pytest.mark.on("==0.32.2")
def test_a_stop_inside_a_hidden_header_is_none():
    mlx_stopgap.apply()
    seen = workload("server").observe({"prompt": "with headers", "stops": ["us"]})
    assert (seen.kind, seen.answer[0]) == ("right", "ab")
