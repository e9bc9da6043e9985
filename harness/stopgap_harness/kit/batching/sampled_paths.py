"""The three ways in which a sampler meets requests in mlx-lm."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import mlx.core as mx

from stopgap_harness.kit.batching.engine import EngineFactory
from stopgap_harness.kit.batching.requests import Reply, Request, Sampler
from stopgap_harness.kit.models.scripted import Model

NewSampler = Callable[[], Sampler]
# For each request, each token with the log-probabilities that it was sampled from.
Outputs = list[list[tuple[int, mx.array]]]
Path = Callable[[EngineFactory, Model, Sequence[Request], NewSampler], Outputs]


def single_path(
    engine: EngineFactory, model: Model, requests: Sequence[Request], new_sampler: NewSampler
) -> Outputs:
    return [engine.single(replace(request, sampler=new_sampler()), model) for request in requests]


def per_request_samplers(
    engine: EngineFactory, model: Model, requests: Sequence[Request], new_sampler: NewSampler
) -> Outputs:
    with_samplers = [replace(request, sampler=new_sampler()) for request in requests]
    return _outputs(engine(model).run_together(*with_samplers))


def shared_sampler(
    engine: EngineFactory, model: Model, requests: Sequence[Request], new_sampler: NewSampler
) -> Outputs:
    return _outputs(engine(model, sampler=new_sampler()).run_together(*requests))


def _outputs(replies: list[Reply]) -> Outputs:
    return [[(each.token, each.logprobs) for each in reply.responses] for reply in replies]
