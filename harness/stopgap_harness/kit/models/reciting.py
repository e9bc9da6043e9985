"""An architecture that says what a test tells it to, as long as its caches are right.

It keeps the tokens themselves in mlx-lm's real caches. A tag in the prompt names the reply, and
the number of tokens after the tag says how far the reply has got.
"""

import threading
from collections import Counter, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import mlx.core as mx
import numpy as np
from mlx import nn
from mlx_lm.models import cache as caches
from mlx_lm.models.base import BaseModelArgs

# The next token's distribution, or what the forward pass raises there.
Step = Mapping[int, float] | Exception

WINDOW = 4
_CUE, _TAG_LENGTH = "~", 4
_GARBLED = {ord("#"): 1.0}

_scripts: dict[str, Sequence[Step]] = {}
_tags = count()
# By the text that `prompt_for` gave, all that the model has seen up to there.
shown: dict[str, str] = {}
# While this is held, no forward pass starts.
pause = threading.Lock()
# While this is set, every forward pass raises.
broken = threading.Event()
# The rows and the tokens a row of the latest forward passes.
passes: deque[tuple[int, int]] = deque(maxlen=1000)


class NoLogits(Exception):
    """As a step, the forward pass ends well and gives nothing to sample from."""


def prompt_for(steps: Sequence[Step]) -> str:
    """A new text, after which the model takes these steps and then ends its reply."""
    tag = f"{next(_tags):0{_TAG_LENGTH}x}"[::-1]
    _scripts[tag] = steps
    # Twice, so that a prefix that it shares with a cached prompt never reaches the tag that counts.
    return tag * 2 + _CUE


@dataclass
class ModelArgs(BaseModelArgs):  # type: ignore[misc]
    vocab_size: int
    eos_token_id: list[int]
    second_cache: str | None = None  # "window", "recurrent", or "nested": that in a CacheList
    precision: str = "float32"  # Of the logits.
    tells_its_size: bool = (
        True  # Some models keep their `vocab_size` where a server cannot find it.
    )


class Model(nn.Module):  # type: ignore[misc]
    def __init__(self, args: ModelArgs) -> None:
        super().__init__()
        self._args, self.args = args, args if args.tells_its_size else None
        self.layers = [nn.Identity() for _ in self.make_cache()]

    def sanitize(self, weights: Any) -> dict[str, Any]:
        return {}

    def make_cache(self) -> list[Any]:
        second = {"window": [caches.RotatingKVCache(WINDOW)], "recurrent": [caches.ArraysCache(1)]}
        second["nested"] = [caches.CacheList(caches.KVCache(), caches.ArraysCache(1))]
        return [caches.KVCache(), *second.get(self._args.second_cache or "", [])]

    def __call__(self, inputs: Any, cache: list[Any] | None = None, **_: Any) -> Any:
        with pause:
            cache = cache or self.make_cache()
        if broken.is_set():
            raise RuntimeError("planted")
        length = inputs.shape[1]
        passes.append(inputs.shape)
        logits = np.full((*inputs.shape, self._args.vocab_size), -40, np.float32)
        rows = _remember(cache[0], inputs)
        for row, (seen, is_sound) in enumerate(zip(rows, self._agree(rows, cache, inputs))):  # noqa: B905
            for at in range(length):
                step = self._step_after(_unpadded(seen[: len(seen) - length + at + 1]))
                if isinstance(step, NoLogits):
                    return mx.array(logits[..., :0])
                if isinstance(step, Exception):
                    raise step
                step = step if is_sound or length > 1 else _GARBLED
                logits[row, at, list(step)] = np.log(list(step.values()))
        return mx.array(logits).astype(getattr(mx, self._args.precision))

    def _step_after(self, tokens: list[int]) -> Step:
        before, cue, since = "".join(map(chr, tokens)).rpartition(_CUE)
        if not cue or (steps := _scripts.get(before[-_TAG_LENGTH:])) is None:
            return _GARBLED
        shown[before[-_TAG_LENGTH:] * 2 + _CUE] = before
        return steps[len(since)] if len(since) < len(steps) else {self._args.eos_token_id[0]: 1.0}

    def _agree(self, rows: list[list[int]], cache: list[Any], inputs: Any) -> list[bool]:
        """For each row, whether the second cache holds what the first does."""
        if self._args.second_cache == "window":
            windows = zip(rows, _remember(cache[1], inputs), strict=True)
            return [Counter(_unpadded(row)[-WINDOW:]) <= Counter(held) for row, held in windows]
        if self._args.second_cache == "nested":
            _remember(cache[1][0], inputs)
        if self._args.second_cache:
            state = cache[1][1] if self._args.second_cache == "nested" else cache[1]
            before = 0 if state[0] is None else state[0]
            sums = state[0] = before + inputs.astype(mx.int32).sum(axis=1, keepdims=True)
            state.advance(inputs.shape[1])
            return [[sum(row)] == held for row, held in zip(rows, sums.tolist(), strict=True)]
        return [True] * len(rows)


def _remember(cache: Any, inputs: Any) -> list[list[int]]:
    new = inputs.astype(mx.int32)[:, None, :, None]
    return list(cache.update_and_fetch(new, new)[0][:, 0, :, 0].tolist())


def _unpadded(tokens: list[int]) -> list[int]:
    return [token for token in tokens if token]
