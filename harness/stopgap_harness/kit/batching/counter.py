"""Requests that make a model count, so that it says a known run of distinct tokens."""

from dataclasses import dataclass
from typing import Any

from stopgap_harness.kit.batching.requests import Request
from stopgap_harness.kit.batching.thinking_markers import Tokens
from stopgap_harness.kit.models.scripted import Model, scripted_model

# A scripted counter says 1, 2, ... up to this token, then starts over.
LAST_NUMBER = 31
COUNTING = {token: {token % LAST_NUMBER + 1: 1.0} for token in range(1, LAST_NUMBER + 1)}


@dataclass(frozen=True)
class Counter:
    model: Model
    prompt: Tokens = (LAST_NUMBER - 2, LAST_NUMBER - 1, LAST_NUMBER)

    @classmethod
    def scripted(cls) -> "Counter":
        return cls(scripted_model(COUNTING))

    @classmethod
    def on(cls, model: Model) -> "Counter":
        """Count on the scripted thinker, or recite the alphabet on real weights."""
        if model.tokenizer is None:
            return cls(model)
        return cls(model, tuple(model.tokenizer.encode("a b c d e f")))

    def request(self, max_tokens: int = 5, **options: Any) -> Request:
        return Request(self.prompt, max_tokens, **options)
