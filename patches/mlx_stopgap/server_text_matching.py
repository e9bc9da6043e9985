"""Find stop strings and markers in a reply's text, however its tokens split them.

The server ends a reply only on the tokens that a stop string has when it stands alone, and up to
0.31.3 it finds thinking and tool markers the same way. 0.32.0 finds markers in the text, but
gives all of a token's text to the part that follows the marker.

mlx-lm still matches the stops' tokens too: a reply that ends that way keeps its prompt cache.
"""

import copy
import importlib
from collections import deque
from typing import Any
from weakref import WeakKeyDictionary

from packaging.specifiers import SpecifierSet

from ._core.edits import Edits
from ._core.patch import Patch
from ._shared.markers import VISIBLE, Transitions, Walker, transitions_of
from ._shared.parts import find_markers
from ._shared.replies import Reply, Responses, has_token, rewrite_replies
from ._shared.server import SERVER, exchange_of, mlx_server
from ._shared.text_search import Needles

# One for each tokenizer. Up to 0.31.3, making a new one rebuilds a table of the whole vocabulary.
_detokenizers: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()


def install(edits: Edits) -> None:
    rewrite_replies(edits, _ending_at_stops, cuts_stops=True)
    if not _finds_markers():
        find_markers(edits)


def _finds_markers() -> bool:
    return hasattr(getattr(mlx_server(), "TextStateMachine", None), "split")


def _ending_at_stops(reply: Reply, responses: Responses) -> Responses:
    has_stops = any(reply.arguments.stop_words)
    if not _finds_markers():
        exchange_of(reply.handler).text_patch = PATCH
    elif not has_stops:
        return responses
    responses = _with_whole_ending(reply, responses)
    if not has_stops:
        return responses
    _keep_stops_from_handler(reply)
    return _cut_at_stop(reply, responses, getattr(reply.context, "initial_state", "normal"))


def _keep_stops_from_handler(reply: Reply) -> None:
    """We cut the reply at its stop. The handler's own search could only remove more text."""
    if hasattr(reply.context, "text_sm"):
        reply.context.text_sm = mlx_server().make_text_state_machine(reply.tokenizer)
    if hasattr(reply.context, "stop_token_sequences"):
        reply.context.stop_token_sequences = []


def _with_whole_ending(reply: Reply, responses: Responses) -> Responses:
    """Give the last response all the text that is left, and not the end token's own."""
    tokens, sent = [], ""
    for response in responses:
        if has_token(response):
            tokens.append(response.token)
            if response.finish_reason:
                is_end = reply.ends_sequence(response)
                whole = _detokenize(reply.tokenizer, tokens[:-1] if is_end else tokens)
                if is_end or whole.startswith(sent):
                    rest = whole[len(sent) :]
                    if rest and (is_end or (rest.isspace() and rest != response.text)):
                        reply.note_change(PATCH, "a reply kept its last characters")
                    response.text = rest
                yield from reply.text_first(response, flush=False)
                return
        sent += response.text
        yield response


def _detokenize(tokenizer: Any, tokens: list[int]) -> str:
    if kept := _detokenizers.get(tokenizer):
        detokenizer = copy.copy(kept)
        detokenizer.reset()
    else:
        detokenizer = tokenizer.detokenizer
        if hasattr(detokenizer, "tokenmap"):
            _detokenizers[tokenizer] = copy.copy(detokenizer)
    text = ""
    for token in tokens:
        detokenizer.add_token(token)
        # Read at each step, as the server does: reading alters the text.
        text += detokenizer.last_segment
    detokenizer.finalize()
    return text + str(detokenizer.last_segment)


def _cut_at_stop(reply: Reply, responses: Responses, first_part: str) -> Responses:
    """Hold a response back while a stop could begin in it. Part of a marker is never a stop."""
    transitions = transitions_of(reply.tokenizer)
    markers = Needles(dict.fromkeys(marker for part in VISIBLE for marker in transitions[part]))
    headers = _Headers(transitions, first_part)
    stops = Needles(map(markers.masked, reply.arguments.stop_words))
    held: deque[Any] = deque()
    text = ""
    for response in responses:
        new = headers.masked(response.text)
        if not held and stops.cannot_start_in(new) and markers.cannot_start_in(new):
            yield response
            continue
        held.append(response)
        text = markers.masked(text + new)
        known = text if response.finish_reason else text[: markers.settled_length(text)]
        if found := stops.first_in(known):
            yield from _end_after(reply, held, found[0], responses)
            return
        settled = stops.settled_length(known)
        while held and (length := len(held[0].text)) <= settled:
            text, settled = text[length:], settled - length
            yield held.popleft()
    yield from held


def _end_after(reply: Reply, held: deque[Any], length: int, rest: Responses) -> Responses:
    if not has_token(held[-1]):  # A filler. The response with its token comes next.
        held.append(next(rest))
    if length or not _is_own_match(reply, [each.token for each in held if has_token(each)]):
        reply.note_change(PATCH, "a reply ended at a stop string that was split differently")
    for response in held:
        response.text, response.finish_reason = response.text[:length], None
        length -= len(response.text)
    *earlier, last = held
    last.finish_reason = "stop"
    yield from earlier
    yield from reply.text_first(last, flush=True)
    # Stopped early, an unbatched request would leave the ranks out of step.
    if reply.handler.response_generator._is_distributed:
        deque(rest, maxlen=0)  # No witness: it drains the reply, as mlx-lm does.


def _is_own_match(reply: Reply, tokens: list[int]) -> bool:
    stops = reply.arguments.stop_words
    return any(tokens == reply.tokenizer.encode(stop, add_special_tokens=False) for stop in stops)


class _Headers:
    """Masks what a response format hides from the client, such as a message's header."""

    def __init__(self, transitions: Transitions, part: str) -> None:
        self._walker = Walker(transitions, part)
        self._are_absent = transitions.keys() <= set(VISIBLE)

    def masked(self, text: str) -> str:
        # No probe: a response format is a module of mlx-lm's.
        return text if self._are_absent else "".join(map(self._masked, text))

    # No probe: a response format is a module of mlx-lm's.
    def _masked(self, character: str) -> str:
        shown = character if self._walker.part in VISIBLE else "\udfff"
        self._walker.step(character)
        return shown


def probe() -> bool:
    from ._probes.server import Server, on_a_server, two_ways

    # The model says c, " E", ND and x.
    cases: list[tuple[str, dict[str, Any], str]] = [
        ("a", {"stop": "END"}, "c "),
        ("a", {"stop": ["D", "N"]}, "c E"),
        ("a", {"stop": "N", "chat": True, "tools": [{"function": {"name": "f"}}]}, "c E"),
        ("w", {"stop": "oooP"}, "o"),
        ("a", {"stop": ["!", "c EN"]}, ""),
        ("a", {"stop": "EN", "max_tokens": 3}, "c "),
        ("a", {"stop": ["NDx!", "x"]}, "c END"),
        ("a", {"stop": "NDx!", "max_tokens": 3}, "c END"),
        ("l", {"max_tokens": 2}, "m "),
    ]
    # Up to 0.31.1, the server leaves reasoning in the text unless the prompt opened it.
    if not hasattr(mlx_server(), "stopping_criteria"):
        cases += [("s", {}, "ut"), ("s", {"stop": "v"}, "u")]

    def mistakes_the_text(server: Server) -> bool:
        return any(
            server.ask(cue, **way | fields).text != text
            for turn, (cue, fields, text) in enumerate(cases)
            for way in two_ways(turn)
        )

    def mistakes_an_ending(server: Server) -> bool:
        return any(server.ask("w", stop="P!", **way).text != "ooooPx" for way in two_ways(0))

    sentencepiece = importlib.import_module("mlx_lm.tokenizer_utils").SPMStreamingDetokenizer
    return on_a_server(mistakes_the_text) or on_a_server(
        mistakes_an_ending, detokenizer_class=sentencepiece
    )


PATCH = Patch(
    id="server-text-matching",
    kind="protocol",
    needed_by="any mlx_lm.server",
    symptom=(
        "A stop string that tokenizes differently in the reply does not end it, and text beside "
        "a stop or a marker is lost or lands in the wrong part."
    ),
    affects=SpecifierSet(">=0.30.7"),
    upstream_status="reported",
    upstream_links=(
        "https://github.com/ml-explore/mlx-examples/issues/524",
        "https://github.com/ml-explore/mlx-lm/pull/1501",
    ),
    scenarios=(
        "server-stop-retokenized",
        "server-stop-anywhere",
        "server-marker-retokenized",
        "server-trailing-space",
        "server-usage-counts",
    ),
    install=install,
    probe=probe,
    waits_for=SERVER,
    # A call that is cut at a stop cannot be parsed, and mlx-lm alone would lose its text.
    needs=("server-markers",),
)
