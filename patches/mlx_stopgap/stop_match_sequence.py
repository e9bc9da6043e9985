"""Report which stop sequence ended a request.

The stop matcher knows the sequence that matched but returns only a boolean. This adds
`StopSequences.Matcher.matched` and `GenerationBatch.Response.match_sequence`, as upstream's open
pull request proposes. A name that a release already has stays its own.
"""

import dataclasses
import importlib
from typing import Any

from packaging.specifiers import SpecifierSet

from ._core.edits import Edits, Function
from ._core.patch import Patch


def install(edits: Edits) -> None:
    generate = importlib.import_module("mlx_lm.generate")
    stops = getattr(generate, "StopSequences", None)
    if stops is not None and not hasattr(stops().matcher(), "matched"):
        edits.set(
            stops.Matcher, "matched", property(lambda matcher: _handed_out(_matched(matcher)))
        )

    batch = generate.GenerationBatch
    has_field = "match_sequence" in {field.name for field in dataclasses.fields(batch.Response)}
    if not has_field:
        edits.set(batch, "Response", _with_match_sequence(batch.Response))
    if stops is not None:
        _check_matcher(stops)
    # No witness: only commits between two releases need it.
    if stops is not None or not has_field:  # A first fix may have the field, and fill it wrongly.
        edits.wrap_method(batch, "next", _next_for(batch.empty(None, None)))


def _matched(matcher: Any) -> tuple[int, ...] | None:
    """The stop sequence that the last token completed, or None."""
    return _match_at(matcher._node)


def _match_at(node: dict[Any, Any]) -> tuple[int, ...] | None:
    match = node.get("__match__")
    return None if match is None else tuple(match[0])


def _handed_out(match: Any) -> Any:
    """A match changes an outcome only for a caller that reads it, and mlx-lm itself never does."""
    if match is not None:
        PATCH.note_change("a caller read which stop sequence had matched")
    return match


def _fill(response: Any, match: tuple[int, ...] | None) -> None:
    is_ours = isinstance(getattr(type(response), "match_sequence", None), property)
    if not is_ours and response.match_sequence != match:  # No witness: it only counts.
        PATCH.note_change("a response's match_sequence was corrected")
    response.match_sequence = match


def _with_match_sequence(upstream_response: type) -> type:
    @dataclasses.dataclass
    class Response(upstream_response):  # type: ignore[misc]
        match_sequence: tuple[int, ...] | None = None

    def store(response: Any, match: tuple[int, ...] | None) -> None:
        vars(response)["match_sequence"] = match

    field: Any = property(lambda response: _handed_out(vars(response)["match_sequence"]), store)
    Response.match_sequence = field
    # Pickle finds a class by these names.
    Response.__module__ = upstream_response.__module__
    Response.__qualname__ = upstream_response.__qualname__
    return Response


def _next_with_matches(original: Function, batch: Any, /, *args: Any, **kwargs: Any) -> Any:
    # Taken first, because the step drops the matchers of the rows that finish.
    uids, matchers = batch.uids[:], batch._matchers[:]
    responses = original(batch, *args, **kwargs)
    for response in responses:
        if response.finish_reason == "stop" and response.uid in uids:
            _fill(response, _matched(matchers[uids.index(response.uid)]))
    return responses


# No witness: only commits between two releases need it.
def _next_with_stateless_matchers(original: Function, batch: Any, /, *args: Any) -> Any:
    """Between 0.31.3 and 0.32.0, the batch kept the state of each `StopSequenceMatcher`."""
    matchers = dict(zip(batch.uids, batch.stop_matchers, strict=False))
    states = dict(zip(batch.uids, batch._matcher_states, strict=False))
    responses = original(batch, *args)
    for response in responses:
        if response.finish_reason == "stop" and (matcher := matchers.get(response.uid)):
            node, _ = matcher.match(states[response.uid], matcher._trie, response.token)
            _fill(response, _match_at(node))
    return responses


# The gate has no upper end. A release that moves these private names must fail at installation,
# not in the middle of a request.
def _check_matcher(stop_sequences: Any) -> None:
    matcher = stop_sequences([[1]]).matcher()
    matcher.advance(1)
    if not hasattr(matcher, "_node") or _matched(matcher) != (1,):
        # No witness: it refuses to install.
        raise TypeError("StopSequences.Matcher no longer keeps its match where it did")


def _next_for(batch: Any) -> Function:
    if hasattr(batch, "_matchers"):
        return _next_with_matches
    # No witness: only commits between two releases need it.
    if hasattr(batch, "stop_matchers") and hasattr(batch, "_matcher_states"):
        return _next_with_stateless_matchers
    raise TypeError("GenerationBatch does not keep its stop matchers in _matchers")


def probe() -> bool:
    from ._probes.batches import control, counting_batch, generate

    if hasattr(generate, "Batch") and not hasattr(generate, "GenerationBatch"):
        return False  # The design of 0.31.1 and before, with no stops of several tokens.
    # The stops, the length limit, and what ends a reply that counts from 2.
    cases = [
        ([[3]], 6, (3,)),
        ([[3, 4]], 3, (3, 4)),
        ([[7], [2, 3, 4, 7], [3, 4]], 6, (3, 4)),
        ([[5], [2, 3, 4, 5], [4, 5]], 6, (2, 3, 4, 5)),
        ([[3, 4], [7, 6, 4], [1, 2, 3, 4]], 6, (3, 4)),
    ]
    if hasattr(generate, "StopSequences"):  # Before that, an empty stop matches at once.
        cases.append(([[], [3], [7]], 6, (3,)))
    for stops, limit, match in cases:
        with counting_batch(stop_tokens=stops) as batch:
            batch.insert([1], 1)  # It leaves first, and the next row moves up.
            uid = batch.insert([1], limit)
            responses = [each for each in batch.finish() if each.uid == uid]
        control(responses[-1].token == match[-1], "the request ends on its stop")
        right = [None] * (len(responses) - 1) + [match]
        if [getattr(each, "match_sequence", "absent") for each in responses] != right:
            return True
        if hasattr(generate, "StopSequences"):
            matcher = generate.StopSequences(stops).matcher()
            for token, expected in zip(range(2, 9), [*right, None], strict=False):
                matcher.advance(token)
                if getattr(matcher, "matched", "absent") != expected:
                    return True
    with counting_batch(stop_tokens=[[3]]) as batch:
        batch.insert([1], 6)
        batch.insert([4], 2)  # It reaches its limit in the step in which the first one stops.
        return getattr(batch.finish()[-1], "match_sequence", "absent") is not None


PATCH = Patch(
    id="stop-match-sequence",
    kind="protocol",
    needed_by="your own batch loop",
    symptom=(
        "A response says that a request stopped but not on which sequence, so a streaming "
        "consumer cannot tell how many tokens to trim."
    ),
    affects=SpecifierSet(">=0.32.0"),
    upstream_status="proposed",
    upstream_links=(
        "https://github.com/ml-explore/mlx-lm/pull/1501",
        "https://github.com/ml-explore/mlx-lm/pull/1869",
    ),
    scenarios=(
        "stop-match-sequence",
        "stop-single-token",
        "stop-overlapping",
        "stop-suffix",
        "stop-false-start",
        "stop-per-row",
        "stop-last-token",
        "stop-no-match",
        "stop-streaming-trim",
        "stop-matcher-matched",
    ),
    install=install,
    probe=probe,
)
