"""Models for probes that are about what a cache holds."""

from typing import Any

import mlx.core as mx
from mlx_lm.models.base import create_attention_mask
from mlx_lm.models.cache import ArraysCache, KVCache, RotatingKVCache

from .batches import generate

_TOKENS = 16


class Constant:
    """Always says one token. It has one cache, whatever its number of layers."""

    def __init__(self, token: int, layers: int = 1) -> None:
        self.token, self.layers = token, [None] * layers

    def make_cache(self) -> list[Any]:
        return [KVCache()]

    def __call__(self, inputs: Any, cache: list[Any]) -> Any:
        nothing = mx.zeros((1, 1, inputs.shape[1], 64))
        for each in cache[:1]:
            each.update_and_fetch(nothing, nothing)
        return _logits_for(mx.full(inputs.shape, self.token))


class Adder:
    """Its next token, never 0, follows from the sum of the tokens in a sliding window."""

    def __init__(self, keep: int = 0) -> None:
        self.window, self.keep, self.layers = 3, keep, [None]

    def make_cache(self) -> list[Any]:
        return [RotatingKVCache(self.window, self.keep)]

    def __call__(self, inputs: Any, cache: list[Any]) -> Any:
        mask = create_attention_mask(inputs, cache[0], self.window, return_array=True)
        new = inputs.reshape(1, 1, -1, 1)
        seen = cache[0].update_and_fetch(new, new)[0].reshape(1, -1)
        sums = (seen if mask is None else seen * mask).sum(axis=-1)
        return _logits_for(1 + sums[None] % (_TOKENS - 1))


class Recurrent:
    """Notes each token that reaches its state."""

    def __init__(self) -> None:
        self.layers = [None]
        self.seen: set[int] = set()

    def make_cache(self) -> list[Any]:
        return [ArraysCache(1)]

    def warm_cache(self) -> list[Any]:
        self(mx.array([[1]]), cache := self.make_cache())
        return cache

    def __call__(self, inputs: Any, cache: list[Any]) -> Any:
        self.seen.update(inputs.flatten().tolist())
        cache[0][0] = inputs[:, -1:]
        return _logits_for(mx.ones_like(inputs))


def _logits_for(tokens: Any) -> Any:
    return mx.where(tokens[..., None] == mx.arange(_TOKENS), 0.0, -40.0)


def plain(model: Any, length: int, **options: Any) -> list[int]:
    steps = generate.generate_step(mx.array([1]), model, max_tokens=length, **options)
    return [token for token, _ in steps]


def speculative(model: Any, draft: Any, length: int, **options: Any) -> list[int]:
    steps = generate.speculative_generate_step(
        mx.array([1]), model, draft, max_tokens=length, **options
    )
    return [token for token, *_ in steps]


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
