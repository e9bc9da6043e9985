"""The shapes that `BatchGenerator` has had, told apart by what the installed one offers.

These functions adapt calls. They must never repair what goes in or comes out: that would hide
the bug under test.
"""

import importlib
import inspect
from collections.abc import Sequence
from typing import Any

from stopgap_harness.kit.batching.requests import Request, Sampler
from stopgap_harness.kit.batching.thinking_markers import Tokens
from stopgap_harness.kit.checks import require

# `import mlx_lm.generate` would give the function of that name.
generate: Any = importlib.import_module("mlx_lm.generate")


def new_generator(
    module: Any, sampler: Sampler | None, stops: Sequence[Tokens], **limits: int
) -> Any:
    if has_stop_sequences():
        stop_tokens: Any = [list(stop) for stop in stops]
    else:
        stop_tokens = {token for (token,) in stops}
    require(hasattr(generate, "BatchGenerator"), "BatchGenerator", since="0.28.0")
    return generate.BatchGenerator(module, sampler=sampler, stop_tokens=stop_tokens, **limits)


def insert(
    generator: Any, requests: Sequence[Request], stops: Sequence[Tokens], **more: Any
) -> list[int]:
    """Insert the requests with only the options they use; `stops` are the generator's own."""
    options: dict[str, Any] = {"max_tokens": [request.max_tokens for request in requests]}
    if any(request.sampler for request in requests):
        require(_insert_takes("samplers"), "per-request samplers", since="0.30.2")
        options["samplers"] = [request.sampler for request in requests]
    if any(request.processors for request in requests):
        require(_insert_takes("logits_processors"), "per-request processors", since="0.30.2")
        options["logits_processors"] = [[new() for new in r.processors] for r in requests]
    if any(request.stops for request in requests):
        options |= _stop_option([request.stops or stops for request in requests])
    return list(generator.insert([list(request.prompt) for request in requests], **options | more))


def step(generator: Any) -> list[Any]:
    """Advance once, and return the responses that carry a generated token."""
    responses = generator.next()
    return list(responses[1] if isinstance(responses, tuple) else responses)


def has_stop_sequences() -> bool:
    return any(map(_insert_takes, ("stop_sequences", "stop_matchers", "state_machines")))


def require_stop_sequences() -> None:
    require(has_stop_sequences(), "stops of several tokens", since="0.31.2")


def _stop_option(rows: list[Sequence[Tokens]]) -> dict[str, Any]:
    require_stop_sequences()
    if _insert_takes("stop_sequences"):
        return {"stop_sequences": [generate.StopSequences(stops) for stops in rows]}
    if _insert_takes("stop_matchers"):
        return {"stop_matchers": [generate.StopSequenceMatcher(stops) for stops in rows]}
    transitions = [{"normal": [(stop, None) for stop in stops]} if stops else {} for stops in rows]
    return {"state_machines": [generate.SequenceStateMachine(each) for each in transitions]}


def _insert_takes(argument: str) -> bool:
    return (
        hasattr(generate, "BatchGenerator")
        and argument in inspect.signature(generate.BatchGenerator.insert).parameters
    )
