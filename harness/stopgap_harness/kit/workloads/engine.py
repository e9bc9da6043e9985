"""Requests come and go in one `BatchGenerator`, each with a reply that is known in advance."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import mlx.core as mx
from mlx_lm.models import llama

from stopgap_harness.kit import batch_api
from stopgap_harness.kit.batching.requests import Request
from stopgap_harness.kit.checks import expect, require
from stopgap_harness.kit.models.config_widths import GROUP
from stopgap_harness.kit.processors import Grammar, always
from stopgap_harness.kit.workloads.threads import THREADS, require_generation_here
from stopgap_harness.kit.workloads.workload import Dimensions, Given, Workload
from stopgap_harness.wire.observations import DTYPES

Tokens = tuple[int, ...]

_SETTINGS = ["none", "processor", "sampler", "both", "two processors"]
_SUBJECT_ARRIVES = 6  # By then an earlier request has left.
_MOST_STEPS = 200
_LLAMA = llama.ModelArgs("llama", GROUP, 1, 8, 1, rms_norm_eps=1e-5, vocab_size=32)
# When the requests beside the subject arrive, in steps after it.
_BESIDE = {"long before": -6, "a step before": -1, "together": 0, "a step later": 1, "later": 3}
# The subject counts on from its prompt, so with the usual one it says 3, 4, 5 and so on.
_STOPS = [
    *([], [[4]], [[3]], [[4, 5]], [[3, 4, 5]], [[2, 3]], [[3, 9], [4, 5]], [[9, 5], [5]]),
    *([[5], [4, 5]], [[4, 5], [5]], [[5], [3, 4, 5], [4, 5]], [[3, 4, 5, 9], [4, 5]], [[9], [8]]),
    *([[], [4], [9]], [[9], [9], [4]], [[9, 8], [4], [4]]),
]


class _Counting(llama.Model):  # type: ignore[misc]
    """Says the number after the last. Its layer would take most of an input's time, so it idles."""

    def __init__(self, dtype: str) -> None:
        super().__init__(_LLAMA)
        self._dtype = getattr(mx, dtype)

    def __call__(self, inputs: Any, cache: list[Any], **_: Any) -> Any:
        # Wide enough for a patch that quantizes the cache.
        keys = mx.zeros((len(inputs), 1, inputs.shape[1], GROUP), self._dtype)
        cache[0].update_and_fetch(keys, keys)
        return (mx.arange(_LLAMA.vocab_size) == inputs[..., None] + 1).astype(self._dtype) * 40


@dataclass
class Row:
    request: Request
    says: Tokens  # If nothing ends it early.
    arrives: int
    leaves: int | None = None
    responses: list[Any] = field(default_factory=list)


def _row(prompt: int, length: int, setting: str, forced: int, arrives: int) -> Row:
    processors = {"processor": 1, "both": 1, "two processors": 2}.get(setting, 0)
    request = Request(
        tuple(range(1, prompt + 1)),
        length,
        always(forced) if setting in ("sampler", "both") else None,
        (partial(Grammar, [forced]),) * processors,
    )
    says = [prompt + 1 + at if setting == "none" else forced for at in range(length)]
    return Row(request, tuple(says), arrives)


def _rows(given: Given) -> list[Row]:
    """The subject is the first."""
    rows = [_row(given.prompt, given.length, given.setting, 20, _SUBJECT_ARRIVES)]
    if given.stops and given.stops_of == "the request":
        rows[0].request = replace(rows[0].request, stops=_stops(given))
    if given.earlier != "none":
        rows.append(row := _row(2, 1 if given.earlier == "ends" else 9, given.its_setting, 21, 0))
        row.leaves = {"is cancelled": 3, "is cancelled at once": 1}.get(given.earlier)
        if given.earlier == "stops":
            row.request = replace(row.request, stops=(row.says[:1],))
    for at in range(given.neighbours):
        arrives = _SUBJECT_ARRIVES + _BESIDE[given.they_arrive]
        rows.append(_row(given.their_prompt, given.their_length, given.their_setting, 22, arrives))
        rows[-1].arrives += at * given.steps_apart
    return rows


def _stops(given: Given) -> tuple[Tokens, ...]:
    return tuple(map(tuple, given.stops))


def _shared_stops(given: Given) -> tuple[Tokens, ...]:
    return _stops(given) if given.stops_of == "the generator" else ()


def _run(given: Given) -> list[Row]:
    require_generation_here()
    rows, shared = _rows(given), _shared_stops(given)
    if given.stops:
        batch_api.require_stop_sequences()
    generator = batch_api.new_generator(_Counting(given.dtype), None, shared, **given.limits)
    live: dict[int, Row] = {}
    for tick in range(_MOST_STEPS):
        if arriving := [row for row in rows[:: 1 if given.is_first else -1] if row.arrives == tick]:
            uids = _insert(generator, [row.request for row in arriving], given)
            live |= zip(uids, arriving, strict=True)
        for uid in [uid for uid, row in live.items() if row.leaves == tick]:
            generator.remove([uid])
            del live[uid]
        for response in batch_api.step(generator) if live else ():
            if row := live.get(response.uid):
                row.responses.append(response)
            if response.finish_reason:
                live.pop(response.uid, None)
    return rows


def _insert(generator: Any, requests: list[Request], given: Given) -> list[int]:
    options: dict[str, Any] = {}
    if given.no_processors_as != "left out":
        require(hasattr(batch_api.generate, "GenerationBatch"), "slots of None", since="0.31.2")
        empty: Any = None if given.no_processors_as == "None" else []
        options["logits_processors"] = [[new() for new in r.processors] or empty for r in requests]
    return batch_api.insert(generator, requests, _shared_stops(given), **options)


def _matches(row: Row, given: Given) -> list[Tokens | None]:
    """For each token of the right reply, the stop that it completes. Of several, the longest."""
    stops, matches = row.request.stops or _shared_stops(given), list[Tokens | None]()
    while len(matches) < len(row.says) and not any(matches):
        said = row.says[: len(matches) + 1]
        matches.append(max((s for s in stops if s and said[-len(s) :] == s), key=len, default=None))
    return matches[: len(row.responses)] if row.leaves else matches


def _as_read(response: Any) -> list[Any]:
    logprobs = response.logprobs
    read = [
        response.token,
        response.finish_reason,
        logprobs[response.token].item(),
        logprobs[1].item(),
        str(logprobs.dtype),
    ]
    return [*read, getattr(response, "all_tokens", None)]


def _varied(given: Given) -> Dimensions:
    theirs = ["they_arrive", "their_prompt", "their_length", "their_setting", "is_first"]
    has_a_use = {
        **dict.fromkeys(theirs, given.neighbours > 0),
        "steps_apart": given.neighbours > 1,
        "its_setting": given.earlier != "none",
        "stops_of": bool(given.stops),
    }
    return {name: values for name, values in ENGINE.dimensions.items() if has_a_use.get(name, True)}


ENGINE = Workload(
    "engine",
    {
        "prompt": [2, 1, 3, 9],
        "length": [3, 1, 2, 6],
        "setting": _SETTINGS,
        "stops": _STOPS,
        "stops_of": ["the request", "the generator"],
        "earlier": ["none", "ends", "is cancelled", "is cancelled at once", "stops"],
        "its_setting": _SETTINGS,
        "neighbours": [0, 1, 2, 9],
        "they_arrive": [*_BESIDE],
        "steps_apart": [0, 1],
        "their_prompt": [2, 1, 4],
        "their_length": [12, 1, 2, 3, 5],
        "is_first": [False, True],  # Of those that arrive together.
        "their_setting": _SETTINGS,
        "no_processors_as": ["left out", "[]", "None"],
        "limits": [
            {},
            *({"prefill_step_size": size} for size in (1, 2)),
            *({"completion_batch_size": size, "prefill_batch_size": 1} for size in (1, 2)),
        ],
        "dtype": DTYPES,
        "thread": THREADS,
    },
    _run,
    answer=lambda rows: [[*map(_as_read, row.responses)] for row in rows],
    varied=_varied,
)


@ENGINE.rule
def each_request_is_as_alone(given: Given, rows: list[Row]) -> None:
    for at, row in enumerate(rows, start=1):
        tokens = tuple(response.token for response in row.responses)
        expect(tokens, row.says[: len(_matches(row, given))], f"the tokens of request {at}")


@ENGINE.rule
def a_stop_is_named(given: Given, rows: list[Row]) -> None:
    for row in rows if given.stops else ():
        right = _matches(row, given)
        found = [getattr(each, "match_sequence", "no such field") for each in row.responses]
        expect(found, right, "match_sequence of each response")
        if hasattr(batch_api.generate, "StopSequences"):
            stops = row.request.stops or _shared_stops(given)
            matcher = batch_api.generate.StopSequences(stops).matcher()
            for token, match in zip(row.says, right, strict=False):
                matcher.advance(token)
                expect(getattr(matcher, "matched", "no such field"), match, "Matcher.matched")
