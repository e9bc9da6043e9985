"""Logits processors and samplers of the kind that servers attach to a request."""

from collections.abc import Sequence

import mlx.core as mx

from stopgap_harness.kit.batching.requests import Sampler
from stopgap_harness.kit.batching.thinking_markers import Markers, Tokens


class ThinkingBudget:
    """Allows `budget` reasoning tokens, then forces the end marker."""

    def __init__(self, budget: int, markers: Markers, prompt: Tokens) -> None:
        self._budget = budget
        self._markers = markers
        self._state = "thinking" if markers.is_open(prompt) else "waiting"
        self._recent: list[int] = []  # Generated since the state last changed.
        self._last_logits: mx.array | None = None

    def __call__(self, tokens: mx.array, logits: mx.array) -> mx.array:
        if self._last_logits is not None and self._state != "done":
            # Releases differ in how much of the prompt they pass, but all end with the newest
            # token. Some commits pass a list that lacks it, and we take the greedy choice for it.
            newest = self._last_logits.argmax() if isinstance(tokens, list) else tokens[-1]
            self._follow(newest.item())
        if self._state == "thinking" and len(self._recent) >= self._budget:
            logits = allow_only(logits, [self._next_of_end_marker()])
        self._last_logits = logits
        return logits

    def _follow(self, token: int) -> None:
        self._recent.append(token)
        if self._state == "waiting" and self._ends_with(self._markers.start):
            self._state, self._recent = "thinking", []
        elif self._state == "thinking" and self._ends_with(self._markers.end):
            self._state = "done"

    def _next_of_end_marker(self) -> int:
        end = self._markers.end
        return end[max(done for done in range(len(end)) if self._ends_with(end[:done]))]

    def _ends_with(self, tokens: Tokens) -> bool:
        return not tokens or tuple(self._recent[-len(tokens) :]) == tokens


class Grammar:
    """Takes the n-th generated token from the n-th set, starting over after the last set."""

    def __init__(self, *sets: Sequence[int]) -> None:
        self._sets = sets
        self._position = -1

    def __call__(self, tokens: mx.array, logits: mx.array) -> mx.array:
        self._position += 1
        return allow_only(logits, self._sets[self._position % len(self._sets)])


def allow_only(logits: mx.array, tokens: Sequence[int]) -> mx.array:
    allowed = (mx.arange(logits.shape[-1])[:, None] == mx.array(list(tokens))).any(axis=-1)
    return mx.where(allowed, logits, -mx.inf)


def always(token: int) -> Sampler:
    """A sampler that gives one token whatever the model says."""
    return lambda logprobs: mx.full(logprobs.shape[:-1], token, mx.uint32)
