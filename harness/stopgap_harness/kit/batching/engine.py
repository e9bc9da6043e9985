"""Drives one real `BatchGenerator` the way a server does."""

from collections.abc import Sequence
from typing import Any

import mlx.core as mx

from stopgap_harness.kit import batch_api
from stopgap_harness.kit.batching.meter import Meter
from stopgap_harness.kit.batching.requests import Reply, Request, Sampler
from stopgap_harness.kit.batching.thinking_markers import Tokens
from stopgap_harness.kit.models.scripted import Model


class Engine:
    def __init__(
        self, model: Model, meter: Meter, sampler: Sampler | None, stops: Sequence[Tokens]
    ) -> None:
        self._stops = [*stops, *((token,) for token in model.end_tokens)]
        self._generator = batch_api.new_generator(model.module, sampler, self._stops)
        self._meter = meter
        self._live: dict[int, Reply] = {}

    @property
    def live(self) -> list[Reply]:
        """The replies that have neither finished nor been cancelled."""
        return list(self._live.values())

    @property
    def prefilling(self) -> bool:
        """Whether some request still waits for its first token."""
        return any(not reply.responses for reply in self._live.values())

    def run(self, request: Request) -> Reply:
        return self.run_together(request)[0]

    def run_together(self, *requests: Request) -> list[Reply]:
        replies = self.submit(*requests)
        self.finish()
        return replies

    def submit(self, *requests: Request) -> list[Reply]:
        """Insert requests in one call. Their replies fill as the engine steps."""
        uids = batch_api.insert(self._generator, requests, self._stops)
        replies = [Reply(request, uid) for request, uid in zip(requests, uids, strict=True)]
        self._live |= {reply.uid: reply for reply in replies}
        return replies

    def step(self, times: int = 1) -> None:
        for _ in range(times):
            prefilling = self.prefilling
            self._meter.enter("prefill" if prefilling else "decode")
            try:
                responses = batch_api.step(self._generator)
            except Exception:
                self._meter.enter(None)
                raise
            for response in responses:
                self._deliver(response, count_as_decode=not prefilling)
            if not self._live:
                self._meter.enter(None)

    def finish(self) -> None:
        while self._live:
            self.step()

    def cancel(self, reply: Reply) -> None:
        self._generator.remove([reply.uid])
        del self._live[reply.uid]

    def _deliver(self, response: Any, count_as_decode: bool) -> None:
        reply = self._live[response.uid]
        if not reply.responses:
            self._meter.count("prefill", len(reply.request.prompt))
        if count_as_decode:
            self._meter.count("decode", 1)
        reply.responses.append(response)
        if response.finish_reason is not None:
            del self._live[response.uid]


class EngineFactory:
    """The `engine` fixture: each call gives a fresh generator."""

    def __init__(self, default_model: Model) -> None:
        self._default_model = default_model
        self.meter = Meter()
        self.models_used: set[str] = set()

    def __call__(
        self,
        model: Model | None = None,
        *,
        sampler: Sampler | None = None,
        stops: Sequence[Tokens] = (),
    ) -> Engine:
        """`sampler` and `stops` serve every request that brings none of its own."""
        return Engine(self._use(model), self.meter, sampler, stops)

    def single(self, request: Request, model: Model | None = None) -> list[tuple[int, mx.array]]:
        """Run a request down the unbatched path. Returns each token and its log-probabilities."""
        steps = batch_api.generate.generate_step(
            mx.array(request.prompt),
            self._use(model).module,
            max_tokens=request.max_tokens,
            sampler=request.sampler,
            logits_processors=[new() for new in request.processors],
        )
        self.meter.enter("prefill")
        output = [next(steps)]
        self.meter.enter("decode")
        output += steps
        self.meter.enter(None)
        self.meter.count("prefill", len(request.prompt))
        self.meter.count("decode", len(output) - 1)
        return output

    def _use(self, model: Model | None) -> Model:
        model = model or self._default_model
        self.models_used.add(model.name)
        return model
