"""Models for probes that are about what a cache holds."""

import io
from collections.abc import Sequence
from contextlib import closing
from itertools import islice
from typing import Any

import mlx.core as mx
from mlx_lm.models.base import create_attention_mask
from mlx_lm.models.cache import ArraysCache, CacheList, KVCache, RotatingKVCache

from .._shared.caches import parts_of
from .batches import generate

_TOKENS = 16


class Constant:
    """Always says one token. It has one cache, whatever its number of layers."""

    def __init__(self, token: int, layers: int = 1, is_nested: bool = False) -> None:
        self.token, self.layers, self._is_nested = token, [None] * layers, is_nested

    def make_cache(self) -> list[Any]:
        return [CacheList(KVCache()) if self._is_nested else KVCache()]

    def __call__(self, inputs: Any, cache: list[Any]) -> Any:
        nothing = mx.zeros((1, 1, inputs.shape[1], 64))
        for each in parts_of(cache[:1]):
            getattr(each, "maybe_trim_front", bool)()
            each.update_and_fetch(nothing, nothing)
        return _logits_for(mx.full(inputs.shape, self.token))


class Adder:
    """Its next token follows from the sum of the tokens in a sliding window.

    It is never 0, except in one that `errs`, which as a draft is right only now and then.
    """

    def __init__(self, window: int = 3, keep: int = 0, errs: bool = False, layers: int = 1) -> None:
        """Only the last of its layers slides."""
        self.window, self.keep, self.errs, self.layers = window, keep, errs, [None] * layers

    def make_cache(self) -> list[Any]:
        return [*(KVCache() for _ in self.layers[1:]), RotatingKVCache(self.window, self.keep)]

    def __call__(self, inputs: Any, cache: list[Any]) -> Any:
        mask = create_attention_mask(inputs, cache[-1], self.window, return_array=True)
        new = inputs.reshape(1, 1, -1, 1)
        seen = [each.update_and_fetch(new, new)[0] for each in cache][-1].reshape(1, -1)
        sums = (seen if mask is None else seen * mask).sum(axis=-1)
        tokens = 1 + sums[None] % (_TOKENS - 1)
        return _logits_for(tokens * (tokens % 3 > 0) if self.errs else tokens)


class Recurrent:
    """Notes each token that reaches its state."""

    def __init__(self, attends_first: bool, is_nested: bool) -> None:
        self._is_nested = is_nested
        self.layers = [None] * (1 + attends_first)
        self.seen: set[int] = set()

    def make_cache(self) -> list[Any]:
        state = CacheList(ArraysCache(1)) if self._is_nested else ArraysCache(1)
        return [*(KVCache() for _ in self.layers[1:]), state]

    def warm_cache(self) -> list[Any]:
        self(mx.array([[1]]), cache := self.make_cache())
        return cache

    def __call__(self, inputs: Any, cache: list[Any]) -> Any:
        self.seen.update(inputs.flatten().tolist())
        for each in cache[:-1]:
            each.update_and_fetch(inputs[:, None, :, None], inputs[:, None, :, None])
        parts_of(cache)[-1][0] = inputs[:, -1:]
        return _logits_for(mx.ones_like(inputs))


class Unread:
    """Updates a cache whose counters it never reads, and notes the size of their graph."""

    def __init__(self, kind: str) -> None:
        """`kind` is "plain", "recurrent" or "nested"."""
        self.layers, self.kind, self.graphs = [None], kind, list[int]()

    def make_cache(self) -> list[Any]:
        caches = {
            "plain": KVCache(),
            "recurrent": ArraysCache(1),
            "nested": CacheList(ArraysCache(1)),
        }
        return [caches[self.kind]]

    def __call__(self, inputs: Any, cache: list[Any]) -> Any:
        (part,) = parts_of(cache)
        counters = [getattr(part, name, None) for name in ("left_padding", "lengths", "offset")]
        mx.export_to_dot(graph := io.StringIO(), [c for c in counters if isinstance(c, mx.array)])
        self.graphs.append(graph.getvalue().count("->"))
        if isinstance(part, ArraysCache):
            part[0] = inputs[:, -1:]
            part.advance(inputs.shape[1])
        else:
            part.update_and_fetch(inputs[:, None, :, None], inputs[:, None, :, None])
        return _logits_for(mx.ones_like(inputs))


def _logits_for(tokens: Any) -> Any:
    return mx.where(tokens[..., None] == mx.arange(_TOKENS), 0.0, -40.0)


def plain(model: Any, length: int, prompt: Sequence[int] = (1,), **options: Any) -> list[int]:
    steps = generate.generate_step(mx.array(prompt), model, max_tokens=length, **options)
    return [token for token, _ in steps]


def speculative(
    model: Any,
    draft: Any,
    length: int,
    prompt: Sequence[int] = (1,),
    spare: int = 0,
    **options: Any,
) -> list[int]:
    """With `spare`, stop early, as a stop word does."""
    steps = generate.speculative_generate_step(
        mx.array(prompt), model, draft, max_tokens=length + spare, **options
    )
    with closing(steps):
        return [token for token, *_ in islice(steps, length if spare else None)]


def is_refused(model: Any, cache: list[Any]) -> bool:
    """Whether mlx-lm will not speculate from this cache."""
    draft = Constant(0)
    try:
        speculative(model, draft, length=1, prompt_cache=cache + draft.make_cache())
    except ValueError as error:
        if "trimmable" not in str(error):
            raise
        return True
    return False
