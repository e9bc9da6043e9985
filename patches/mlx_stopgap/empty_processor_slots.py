"""Give a request without logits processors an empty list of them, not `None`.

`PromptProcessingBatch.extend` writes `None` into such a request's slot. The decode step loops
over every slot as soon as one request in the batch has a processor.
"""

import importlib
from collections.abc import Iterator
from itertools import product
from typing import Any

from packaging.specifiers import SpecifierSet

from ._core.edits import Edits, Function
from ._core.patch import Patch


def install(edits: Edits) -> None:
    generate = importlib.import_module("mlx_lm.generate")
    edits.wrap_method(generate.PromptProcessingBatch, "extend", _extend_without_none)


def _extend_without_none(original: Function, prompts: Any, /, *args: Any, **kwargs: Any) -> Any:
    result = original(prompts, *args, **kwargs)
    slots = prompts.logits_processors
    prompts.logits_processors = [_EmptySlot() if slot is None else slot for slot in slots]
    return result


class _EmptySlot(list[Any]):
    """Stands where mlx-lm had `None`, so a loop over it would have raised."""

    _is_counted = False

    def __iter__(self) -> Iterator[Any]:
        if not self._is_counted:
            self._is_counted = True
            PATCH.note_change("a request without logits processors shared a batch with others")
        return super().__iter__()


def probe() -> bool:
    from ._probes.batches import control, counting_batch, generate

    plain: dict[str, Any] = {}
    processed = {"logits_processors": [lambda _, logits: logits]}
    # Each request, with the length of its prompt.
    orders = [
        [(2, plain), (1, processed)],
        [(2, processed), (1, plain)],
        [(2, plain), (2, processed), (2, plain), (1, plain)],
    ]
    if hasattr(generate, "PromptProcessingBatch"):
        orders.append([(2, {"logits_processors": None}), (2, processed)])
    for order, is_apart in product(orders, [True, False]):
        with counting_batch() as batch:
            try:
                for length, options in order:
                    batch.insert([1] * length, 3, **options)
                    if is_apart:
                        batch.step()
                control(len(batch.finish()) == 3 * len(order), "every request finishes")
            except TypeError as error:
                if "'NoneType' object is not iterable" in str(error):
                    return True
                raise
    return False


PATCH = Patch(
    id="empty-processor-slots",
    kind="crash",
    needed_by="with per-request processors",
    symptom=(
        "When requests with and without logits processors overlap in prefill, generation dies "
        "with \"TypeError: 'NoneType' object is not iterable\"."
    ),
    affects=SpecifierSet(">=0.31.2,<0.32.0"),
    upstream_status="fixed",
    upstream_links=(
        "https://github.com/ml-explore/mlx-lm/issues/1472",
        "https://github.com/ml-explore/mlx-lm/pull/1826",
    ),
    scenarios=("mixed-processor-slots", "mixed-processor-slots-reversed", "batch-churn-prefill"),
    install=install,
    probe=probe,
)
