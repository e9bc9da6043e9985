"""The oracles. Each trial yields what it compares, the reply it found, and the right one.

Standalone scripts quote this file, so it imports only what they can quote too. Scenario files
that users keep name these functions and their arguments.
"""

import tempfile
from collections.abc import Iterator
from typing import Any

from mlx_lm.generate import BatchGenerator
from mlx_lm.models.cache import (
    load_prompt_cache,
    make_prompt_cache,
    save_prompt_cache,
    trim_prompt_cache,
)

from stopgap_harness.kit.greedy import (
    Steps,
    decode,
    difference,
    full_pass,
    new_store,
    speculate,
    tokens_of,
)
from stopgap_harness.kit.greedy_batches import advance, decode_together, decode_with_checkpoints
from stopgap_harness.kit.models.folders import loaded

Pairs = Iterator[tuple[str, Any, Any]]

# Rounding to 8 bits moves a tiny model's log-probabilities by a few hundredths.
QUANTIZED_TOLERANCE = 0.25


def fault_in(what: str, found: Any, expected: Any) -> str:
    """Say how a trial's pair differs, or nothing if it agrees."""
    if what in ("layers", "lengths"):
        return "" if found == expected else f"the caches are {found}, expected {expected}"
    if what == "rounded":
        return difference(found, expected, QUANTIZED_TOLERANCE)
    return difference(found, expected)


def cached(model: Any, prompt: list[int], length: int, step: int) -> Pairs:
    """Decoding with a cache equals one pass over all the tokens."""
    reply = decode(model, prompt, length, prefill_step_size=step)
    yield "reply", reply, full_pass(model, prompt, tokens_of(reply))


def churn(model: Any, requests: list[dict[str, Any]], step: int, **options: Any) -> Pairs:
    """A request in a batch equals the same request alone."""
    batch = BatchGenerator(model, prefill_step_size=step, **options)
    by_uid: dict[int, tuple[dict[str, Any], Steps]] = {}
    for tick in range(100):
        for each in (each for each in requests if each["arrives"] == tick):
            (uid,) = batch.insert([list(each["prompt"])], max_tokens=[each["length"]])
            by_uid[uid] = each, []
        if leaving := [uid for uid, (each, _) in by_uid.items() if each.get("leaves") == tick]:
            batch.remove(leaving)
        for response in advance(batch):
            by_uid[response.uid][1].append((response.token, response.logprobs))
    for each, reply in by_uid.values():
        if length := len(reply) if "leaves" in each else each["length"]:
            yield "reply", reply, decode(model, each["prompt"], length, prefill_step_size=step)


def checkpoint(model: Any, prompts: list[list[int]], tail: int, step: int) -> Pairs:
    """Requests that leave a checkpoint, and resume from it, equal the same requests alone."""
    first = decode_with_checkpoints(model, prompts, tail, 2, step)
    tails, caches = [prompt[-tail:] for prompt in prompts], [cache for _, cache in first]
    again = decode_together(model, tails, 2, step, caches)
    alone = [decode(model, prompt, 2, prefill_step_size=step) for prompt in prompts]
    for what, replies in (("resumed", again), ("reply", first)):
        for (reply, _), right in zip(replies, alone, strict=True):
            yield what, reply, right


def turns(model: Any, prompts: list[list[int]], length: int, more: list[list[int]]) -> Pairs:
    """Requests that go on in a batch, from the caches that a batch left, equal cold runs."""
    first = decode_together(model, prompts, length)
    second = decode_together(model, more, 2, caches=[cache for _, cache in first])
    for prompt, (reply, _), added, (found, _) in zip(prompts, first, more, second, strict=True):
        yield "reply", found, decode(model, prompt + tokens_of(reply) + added, 2)


def trim(model: Any, prompt: list[int], length: int, cut: int, more: list[int]) -> Pairs:
    """Going on from a cache, after trimming what can be trimmed, equals a cold run."""
    cache = make_prompt_cache(model)
    held = prompt + tokens_of(decode(model, prompt, length, prompt_cache=cache))
    kept = held[: len(held) - trim_prompt_cache(cache, cut)] if cut else held
    yield "reply", decode(model, more, 2, prompt_cache=cache), decode(model, kept + more, 2)


def save(model: Any, prompt: list[int], length: int, more: list[int]) -> Pairs:
    """Going on from a cache that was saved and loaded equals a cold run."""
    cache = make_prompt_cache(model)
    held = prompt + tokens_of(decode(model, prompt, length, prompt_cache=cache))
    with tempfile.TemporaryDirectory() as folder:
        save_prompt_cache(f"{folder}/cache.safetensors", cache)
        again = load_prompt_cache(f"{folder}/cache.safetensors")
        yield "reply", decode(model, more, 2, prompt_cache=again), decode(model, held + more, 2)


def fetch(model: Any, prompt: list[int], length: int, cut: int, more: list[int]) -> Pairs:
    """Going on from the nearest stored cache equals a cold run, the second time too."""
    store, cache = new_store(), make_prompt_cache(model)
    held = prompt + tokens_of(decode(model, prompt, length, prompt_cache=cache))
    store.insert_cache("model", held, cache)
    wanted = held[: len(held) - cut] + more
    cold = decode(model, [*wanted, 1], 2)  # An exact hit leaves no token to decode from.
    for _ in range(2):
        nearest, rest = store.fetch_nearest_cache("model", wanted)
        yield "reply", decode(model, [*rest, 1], 2, prompt_cache=nearest), cold


def speculation(
    model: Any,
    draft: Any,
    prompt: list[int],
    length: int,
    drafts: int,
    spare: int,
    warm: int = 0,
    max_kv_size: int | None = None,
    quantized_from: int | None = None,
    gives_caches: bool = True,
    always_says: int | None = None,
    **options: Any,
) -> Pairs:
    """Speculative greedy decoding equals plain, and so does what goes on from its caches.

    The caches hold the first `warm` tokens of the prompt at the start.
    """

    if not gives_caches:
        reply, _ = speculate(model, draft, prompt, length, drafts, spare, prompt_cache=None)
        yield "reply", reply, decode(model, prompt, length)
        return

    def cache_of(owner: Any) -> list[Any]:
        cache = make_prompt_cache(owner, max_kv_size)
        if warm:
            decode(owner, prompt[:warm], 0, prompt_cache=cache)
        return list(cache)

    if always_says is not None:
        options["sampler"] = lambda logprobs: logprobs.argmax(axis=-1) * 0 + always_says
    both = cache_of(model) + cache_of(draft)
    bits = {} if quantized_from is None else _eight_bits(quantized_from)
    reply, own = speculate(
        model, draft, prompt[warm:], length, drafts, spare, prompt_cache=both, **bits | options
    )
    if not bits:
        plain = decode(model, prompt[warm:], length, prompt_cache=cache_of(model), **options)
        yield "reply", reply, plain
    if bits or max_kv_size:  # These lose something, so a cold run is no measure.
        held = [
            layer.offset for layer in (own if max_kv_size else both) if getattr(layer, "offset", 0)
        ]
        yield "lengths", held, [len(prompt) + length] * len(held)
        return
    for owner, cache in ((model, own), (draft, both[len(own) :])):
        cold = decode(owner, [*prompt, *tokens_of(reply), 1], 2)
        yield "continued", decode(owner, [1], 2, prompt_cache=cache), cold


def _eight_bits(start: int) -> dict[str, Any]:
    return {"kv_bits": 8, "kv_group_size": 32, "quantized_kv_start": start}


def quantized(model: Any, prompt: list[int], length: int, start: int) -> Pairs:
    """An 8-bit cache gives a reply close to the plain one, and each plain layer is quantized."""
    cache = make_prompt_cache(model)
    reply = decode(model, prompt, length, prompt_cache=cache, **_eight_bits(start))
    yield "rounded", reply, decode(model, prompt, length)
    if start < len(prompt):
        parts = [part for layer in cache for part in getattr(layer, "caches", [layer])]
        kinds = [type(part).__name__ for part in parts if getattr(part, "offset", 0)]
        yield "layers", kinds, [{"KVCache": "QuantizedKVCache"}.get(each, each) for each in kinds]


def respelled(model: Any, config: dict[str, Any], saved: dict[str, Any]) -> Pairs:
    """A configuration gives the same model after transformers has loaded and saved it."""
    prompt = list(range(1, 21))
    right = decode(loaded(config, model), prompt, 1)
    yield "reply", decode(loaded(saved, model), prompt, 1), right
