"""A request to the engine, and its reply."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import mlx.core as mx

from stopgap_harness.kit.batching.thinking_markers import Markers, Tokens

Sampler = Callable[[mx.array], mx.array]
Processor = Callable[[mx.array, mx.array], mx.array]


@dataclass(frozen=True)
class Request:
    prompt: Tokens
    max_tokens: int
    sampler: Sampler | None = None
    # Factories, so that each run of the request starts with fresh processor state.
    processors: tuple[Callable[[], Processor], ...] = ()
    stops: tuple[Tokens, ...] = ()
    markers: Markers | None = None


@dataclass(eq=False)
class Reply:
    request: Request
    uid: int
    # mlx-lm's own response objects, one per token.
    responses: list[Any] = field(default_factory=list)

    @property
    def tokens(self) -> Tokens:
        return tuple(response.token for response in self.responses)

    @property
    def finish_reason(self) -> str | None:
        return self.responses[-1].finish_reason if self.responses else None

    @property
    def reasoning_tokens(self) -> int:
        if self.request.markers is None:
            raise ValueError("the request has no thinking markers")
        return self.request.markers.count_reasoning(self.request.prompt, self.tokens)
