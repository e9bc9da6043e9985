"""Prefill and decode throughput of one scenario."""

import time
from collections import Counter, defaultdict
from typing import Literal

import mlx.core as mx

from stopgap_harness.kit.batch_api import generate

Phase = Literal["prefill", "decode"]


class Meter:
    def __init__(self) -> None:
        self._tokens: Counter[Phase] = Counter()
        self._seconds: defaultdict[Phase, float] = defaultdict(float)
        self._phase: Phase | None = None
        self._since = 0.0

    def enter(self, phase: Phase | None) -> None:
        """Charge the time from now on to `phase`, or to nothing."""
        if phase == self._phase:
            return
        # MLX queues work, so wait for it before reading the clock. Waiting only between phases
        # leaves mlx-lm's overlap of one decode step with the next intact.
        mx.synchronize(generate.generation_stream)
        now = time.perf_counter()
        if self._phase is not None:
            self._seconds[self._phase] += now - self._since
        self._phase, self._since = phase, now

    def count(self, phase: Phase, tokens: int) -> None:
        self._tokens[phase] += tokens

    def rates(self) -> dict[str, float]:
        self.enter(None)
        return {
            f"{phase}_tokens_per_s": round(tokens / self._seconds[phase], 1)
            for phase, tokens in self._tokens.items()
            if tokens and self._seconds[phase]
        }
