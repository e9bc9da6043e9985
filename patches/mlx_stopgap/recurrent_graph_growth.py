"""Evaluate the counters of a batch's caches, which the model may never read.

Each step updates every layer's padding, lengths or offset lazily. A model reads those of one layer,
and the others' graphs grow by a step for as long as the batch lives.
"""

import importlib
from typing import Any
from weakref import WeakKeyDictionary

from packaging.specifiers import SpecifierSet

from ._core.edits import Edits, Function
from ._core.patch import Patch
from ._shared.caches import parts_of

_COUNTERS = ("left_padding", "lengths", "offset")
# A graph of so few steps does no harm, and an evaluation at each step would slow decoding.
_STEPS_APART = 16
_steps: WeakKeyDictionary[Any, int] = WeakKeyDictionary()


def install(edits: Edits) -> None:
    generator = importlib.import_module("mlx_lm.generate").BatchGenerator
    mx = importlib.import_module("mlx.core")

    def step_and_evaluate(original: Function, batches: Any, /, *args: Any, **kwargs: Any) -> Any:
        responses = original(batches, *args, **kwargs)
        step = _steps[batches] = _steps.get(batches, 0) + 1
        if step % _STEPS_APART == 0:
            parts = parts_of(_decoding_cache(batches))
            mx.async_eval([getattr(part, name, None) for part in parts for name in _COUNTERS])
        return responses

    edits.wrap_method(generator, "_next", step_and_evaluate)


def _decoding_cache(generator: Any) -> list[Any]:
    if hasattr(generator, "active_batch"):  # Up to 0.31.1.
        return generator.active_batch.cache if generator.active_batch else []
    return generator._generation_batch.prompt_cache  # type: ignore[no-any-return]


def probe() -> bool:
    from ._probes.batches import batch_on
    from ._probes.caches import Unread

    def grows(kind: str, lengths: list[int]) -> bool:
        # With two requests the batch is full.
        with batch_on(
            model := Unread(kind), completion_batch_size=2, prefill_batch_size=2
        ) as batch:
            for length in lengths:
                batch.insert([1] * length, 99)
            for _ in range(2 * _STEPS_APART + 4):
                batch.step()
        return model.graphs[-1] > model.graphs[-1 - _STEPS_APART]

    def grows_under_short_requests() -> bool:
        with batch_on(model := Unread("plain")) as batch:
            for _ in range(_STEPS_APART + 4):
                batch.insert([1], 6)
                for _ in range(2):
                    batch.step()
        return max(model.graphs[-_STEPS_APART:]) > 2 * max(model.graphs[:_STEPS_APART])

    cases = [("recurrent", [2, 5]), ("nested", [2, 2]), ("plain", [2, 5]), ("plain", [2])]
    return any(grows(*case) for case in cases) or grows_under_short_requests()


PATCH = Patch(
    id="recurrent-graph-growth",
    kind="wrong",
    needed_by="hybrid and recurrent models",
    symptom="With a hybrid model, a batch's lazy graph grows at each step, up to Metal's limit.",
    affects=SpecifierSet(">=0.30.7"),
    upstream_status="reported",
    upstream_links=(
        "https://github.com/ml-explore/mlx-lm/issues/1641",
        "https://github.com/ml-explore/mlx-lm/issues/1845",
        "https://github.com/ml-explore/mlx-lm/issues/1911",
    ),
    scenarios=("recurrent-graph-growth", "offset-graph-growth"),
    install=install,
    probe=probe,
)
