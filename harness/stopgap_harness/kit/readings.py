"""What a model predicts along fixed tokens, and how far two such readings lie apart.

Both sides are fed the same tokens, so one early difference neither hides nor inflates the rest.
"""

from dataclasses import dataclass
from typing import Any

import mlx.core as mx
import numpy as np
from mlx_lm.models.cache import make_prompt_cache

from stopgap_harness.kit.greedy import Steps, decode

Rows = Any  # A NumPy array of log-probabilities, with a row for each position.

_LIKELIEST = 64  # Of each position, only so many tokens are kept.
_PROMPT_POSITIONS = 24  # The last ones. All of a long prompt's would take gigabytes.
_IMPOSSIBLE = -1e4


@dataclass
class Passage:
    prompt: list[int]
    reply: list[int]
    step: int  # The size of a chunk of prefill.
    text: str | None = None  # What the user said, if the prompt is a chat.
    in_one_pass_too: bool = True  # The end of the prompt and the reply, as prefill computes them.


@dataclass
class Reading:
    tokens: Any  # For each position, the likeliest ones, best first.
    logprobs: Rows

    @classmethod
    def of(cls, rows: Rows) -> "Reading":
        tokens = np.argsort(-rows, axis=1, kind="stable")[:, :_LIKELIEST]
        return cls(tokens, np.take_along_axis(rows, tokens, 1))

    def gaps(self, rows: Rows) -> Any:
        """For each position, the largest difference of a log-probability."""
        return np.abs(self._same_tokens_in(rows) - self.logprobs).max(axis=1)

    def keeps_top_token(self, rows: Rows) -> Any:
        return self._same_tokens_in(rows)[:, 0] == rows.max(axis=1)

    def divergences(self, rows: Rows) -> Any:
        """Kullback and Leibler's, for each position. The unlikely tokens count as one."""
        ours, theirs = (
            _with_the_rest(each) for each in (self.logprobs, self._same_tokens_in(rows))
        )
        return (ours * np.log(ours / theirs)).sum(axis=1).clip(0)

    def _same_tokens_in(self, rows: Rows) -> Rows:
        return np.take_along_axis(rows, self.tokens, 1)


def _with_the_rest(logprobs: Rows) -> Any:
    chances = np.exp(logprobs.astype(np.float64))
    return np.hstack([chances, 1 - chances.sum(axis=1, keepdims=True)]).clip(1e-9)


def read(model: Any, passage: Passage, steps: Steps | None = None) -> Rows:
    """The reply's rows as decoding gives them come last. `steps` are those, if they are at hand."""
    fed = iter(passage.reply)
    steps = steps or decode(
        model,
        passage.prompt,
        len(passage.reply),
        sampler=lambda _: mx.array([next(fed, 0)]),
        prefill_step_size=passage.step,
    )
    decoded = _rows(mx.stack([logprobs for _, logprobs in steps]))
    if not passage.in_one_pass_too:
        return decoded
    head, tail = passage.prompt[:-_PROMPT_POSITIONS], passage.prompt[-_PROMPT_POSITIONS:]
    cache = prefilled(model, head) if head else None
    return np.vstack([in_one_pass(model, tail + passage.reply[:-1], cache), decoded])


def rounding_in(rows: Rows, passage: Passage) -> list[float]:
    """The gaps between the two ways in which `read` has computed the reply."""
    if not passage.in_one_pass_too:
        return []
    length = len(passage.reply)
    return [*Reading.of(rows[-length:]).gaps(rows[-2 * length : -length]).tolist()]


def prefilled(model: Any, tokens: list[int]) -> list[Any]:
    decode(model, tokens, 0, prompt_cache=(cache := make_prompt_cache(model)))
    return list(cache)


def in_one_pass(model: Any, tokens: list[int], cache: list[Any] | None) -> Rows:
    logits = model(mx.array([tokens]), cache=cache)[0].astype(mx.float32)
    return _rows(logits - mx.logsumexp(logits, axis=-1, keepdims=True))


def _rows(logprobs: Any) -> Rows:
    rows = np.array(logprobs.astype(mx.float32))
    return np.nan_to_num(rows, nan=_IMPOSSIBLE, neginf=_IMPOSSIBLE).clip(_IMPOSSIBLE, 0)


def has_numbers(rows: Rows) -> bool:
    return bool((rows.max(axis=1) > _IMPOSSIBLE).any())


def widest_window(model: Any) -> int:
    """In tokens, of its sliding and chunked caches."""
    parts = (
        part for layer in make_prompt_cache(model) for part in getattr(layer, "caches", [layer])
    )
    sizes = [getattr(part, name, 0) or 0 for part in parts for name in ("max_size", "chunk_size")]
    return max(sizes, default=0)
