"""Find stop strings and markers in a reply's text, however its tokens split them.

The server ends a reply only on the tokens that a stop string has when it stands alone, and up to
0.31.3 it finds thinking and tool markers the same way. 0.32.0 finds markers in the text, but
gives all of a token's text to the part that follows the marker.

mlx-lm still matches the stops' tokens too: a reply that ends that way keeps its prompt cache.
"""

import copy
from collections import deque
from typing import Any
from weakref import WeakKeyDictionary

from packaging.specifiers import SpecifierSet

from ._core.edits import Edits, Function
from ._core.patch import Patch
from ._shared.replies import Reply, Responses, rewrite_replies
from ._shared.server import SERVER, Overlay, exchange_of, mlx_server
from ._shared.text_search import Needles

# One for each tokenizer. Up to 0.31.3, making a new one rebuilds a table of the whole vocabulary.
_detokenizers: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()


def install(edits: Edits) -> None:
    server = mlx_server()
    finds_markers = hasattr(getattr(server, "TextStateMachine", None), "split")
    responses_have_states = "state" in server.Response.__dataclass_fields__

    def rewrite(reply: Reply, responses: Responses) -> Responses:
        stops = any(reply.arguments.stop_words)
        if finds_markers and not stops:
            return responses
        responses = _with_whole_ending(reply, responses)
        if stops:
            _keep_stops_from_handler(reply)
            responses = _cut_at_stop(reply, responses)
        if not finds_markers:
            responses = _markers_apart(reply, responses)
        return _with_states(reply, responses) if responses_have_states else responses

    rewrite_replies(edits, rewrite)
    if responses_have_states:
        edits.wrap_method(server.ResponseGenerator, "_next_request", _without_token_matches)


def _without_token_matches(original: Function, generator: Any, /, *args: Any, **kwargs: Any) -> Any:
    """0.31.2 and 0.31.3 erase all the text of the tokens that match, and we need it."""
    taken = original(generator, *args, **kwargs)
    if taken is None or not exchange_of(taken[1]).is_rewritten:
        return taken
    queue = taken[0]

    def put(item: Any) -> None:
        if getattr(item, "match", None):
            item.match = None
        queue.put(item)

    return Overlay(queue, put=put), *taken[1:]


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
        if response.token is not None:
            tokens.append(response.token)
            if response.finish_reason:
                is_end = reply.ends_sequence(response)
                whole = _detokenize(reply.tokenizer, tokens[:-1] if is_end else tokens)
                if is_end or whole.startswith(sent):
                    response.text = whole[len(sent) :]
                yield from reply.flushed(response)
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
        text += (
            detokenizer.last_segment
        )  # Read at each step, as the server does: it alters the text.
    detokenizer.finalize()
    return text + str(detokenizer.last_segment)


def _cut_at_stop(reply: Reply, responses: Responses) -> Responses:
    """Hold a response back while a stop could begin in it. Part of a marker is never a stop."""
    markers = _markers(reply.tokenizer)
    stops = Needles(map(markers.masked, reply.arguments.stop_words))
    held: deque[Any] = deque()
    text = ""
    for response in responses:
        if (
            not held
            and stops.cannot_start_in(new := response.text)
            and markers.cannot_start_in(new)
        ):
            yield response
            continue
        held.append(response)
        text = markers.masked(text + response.text)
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
    if held[-1].token is None:  # A filler. The response with its token comes next.
        held.append(next(rest))
    for response in held:
        response.text, response.finish_reason = response.text[:length], None
        length -= len(response.text)
    *earlier, last = held
    last.finish_reason = "stop"
    yield from earlier
    yield from reply.flushed(last)
    # Stopped early, an unbatched request would leave the ranks out of step.
    if reply.handler.response_generator._is_distributed:
        deque(rest, maxlen=0)


def _markers_apart(reply: Reply, responses: Responses) -> Responses:
    """Give each marker a response of its own."""
    markers = _markers(reply.tokenizer)
    text = ""
    for response in responses:
        if text or not markers.cannot_start_in(response.text):
            text += response.text
            while found := markers.first_in(text):
                yield reply.filler(response, text[: found[0]], flush=True)
                yield reply.filler(response, text[found[0] : found[1]])
                text = text[found[1] :]
            settled = len(text) if response.finish_reason else markers.settled_length(text)
            response.text, text = text[:settled], text[settled:]
        yield response


def _with_states(reply: Reply, responses: Responses) -> Responses:
    """Label each response as reasoning, tool call or content. 0.31.2 and 0.31.3 go by that."""
    transitions, state = _transitions(reply.tokenizer), reply.tokenized[3]
    for response in responses:
        if response.text in transitions[state]:
            response.text, state = "", transitions[state][response.text]
        response.state = state
        yield response


def _markers(tokenizer: Any) -> Needles:
    leading_on = [marker for edges in _transitions(tokenizer).values() for marker in edges]
    return Needles([*leading_on, *getattr(tokenizer, "structural_markers", ())])


def _transitions(tokenizer: Any) -> dict[str, dict[str, str]]:
    """By state, the markers that leave it and where each leads."""
    edges = {
        "normal": {tokenizer.think_start: "reasoning", tokenizer.tool_call_start: "tool"},
        "reasoning": {tokenizer.think_end: "normal"},
        "tool": {tokenizer.tool_call_end: "normal"},
    }
    return {state: {m: to for m, to in out.items() if m} for state, out in edges.items()}


def probe() -> bool:
    from ._probes.server import Server

    server = Server()
    if server.ask("a", stop="END").text != "c " or server.ask("a", stop="N").text != "c E":
        return True
    # Up to 0.31.1, the server leaves reasoning in the text unless the prompt opened it.
    return not hasattr(mlx_server(), "stopping_criteria") and server.ask("s").text != "ut"


PATCH = Patch(
    id="server-text-matching",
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
    ),
    install=install,
    probe=probe,
    waits_for=SERVER,
)
