"""Trials of batching that only the model workload runs."""

import io
from typing import Any

import mlx.core as mx
from mlx_lm.generate import BatchGenerator
from mlx_lm.models.base import create_causal_mask
from mlx_lm.models.cache import BatchKVCache, KVCache, QuantizedKVCache, make_prompt_cache

from stopgap_harness.kit.checks import NotApplicable
from stopgap_harness.kit.greedy import Steps, decode
from stopgap_harness.kit.greedy_batches import advance
from stopgap_harness.kit.models.config_widths import GROUP
from stopgap_harness.kit.trials.oracles import Pairs

# Long enough that a graph which is evaluated now and then has had its largest size.
_STRETCH = 20
_APART = 4  # Steps between two arrivals.


def own_batch(model: Any, prompts: list[list[int]], is_quantized: bool) -> Pairs:
    """A row equals the request alone, where a server pads the prompts and makes the caches."""
    padding = [max(map(len, prompts)) - len(prompt) for prompt in prompts]
    cache = [_batched(layer, padding, is_quantized) for layer in make_prompt_cache(model)]
    tokens = mx.array([[0] * pad + prompt for pad, prompt in zip(padding, prompts, strict=True)])
    replies: list[Steps] = [[] for _ in prompts]
    for _ in range(2):
        logits = model(tokens, cache=cache)[:, -1]
        tokens = logits.argmax(axis=-1, keepdims=True)
        for reply, row in zip(replies, logits, strict=True):
            reply.append((row.argmax().item(), row - mx.logsumexp(row)))
    for prompt, reply in zip(prompts, replies, strict=True):
        yield "rounded" if is_quantized else "reply", reply, decode(model, prompt, 2)


def _batched(layer: Any, padding: list[int], is_quantized: bool) -> Any:
    if type(layer) is KVCache:
        return _PaddedAndQuantized(padding) if is_quantized else BatchKVCache(padding)
    if len(padding) > 1:
        raise NotApplicable(f"a {type(layer).__name__} holds only one row")
    return layer


class _PaddedAndQuantized(QuantizedKVCache):  # type: ignore[misc]
    """mlx-lm has no quantized cache for a batch, so servers bring one like this."""

    def __init__(self, padding: list[int]) -> None:
        super().__init__(group_size=GROUP, bits=8)
        self._padding = mx.array(padding)

    def make_mask(self, length: int, window_size: int | None = None, **_: Any) -> Any:
        return create_causal_mask(length, self.offset, window_size, left_padding=self._padding)


def growth_of_graph(model: Any, prompts: list[list[int]], turns_over: bool, **options: Any) -> str:
    """Say how the graph behind a batch's counters grows, or nothing if it does not.

    If it `turns_over`, short requests keep the batch alive, and none stays for long.
    """
    watched = _Watched(model)
    batch, length = BatchGenerator(watched, **options), 2 * _APART if turns_over else 3 * _STRETCH
    for step in range(3 * _STRETCH):
        if step == 0 or (turns_over and step % _APART == 0):
            batch.insert([*map(list, prompts)], max_tokens=[length] * len(prompts))
        advance(batch)
    gain = max(watched.sizes[-_STRETCH:]) - max(watched.sizes[:-_STRETCH])
    return f"the graph gains {gain} edges in {_STRETCH} more steps" if gain > 0 else ""


class _Watched:
    """A model that notes, before each pass, the size of the graph behind its cache's counters."""

    def __init__(self, model: Any) -> None:
        self._model, self.sizes = model, list[int]()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)

    def __call__(self, inputs: Any, cache: list[Any]) -> Any:
        parts = [part for layer in cache for part in getattr(layer, "caches", [layer])]
        arrays = [each for part in parts for each in vars(part).values()]
        counters = [each for each in arrays if isinstance(each, mx.array) and each.ndim < 2]
        mx.export_to_dot(graph := io.StringIO(), counters)
        self.sizes.append(graph.getvalue().count("->"))
        return self._model(inputs, cache=cache)
