"""Keep each request's logits processors and sampler on its own row.

`GenerationBatch.filter` does not shorten its lists of processors and samplers while all their
slots are empty. The leftover slots then push every later request's slot onto another row.
"""

import importlib
from itertools import product
from typing import Any

from packaging.specifiers import SpecifierSet

from ._core.edits import Edits, Function
from ._core.patch import Patch


def install(edits: Edits) -> None:
    generate = importlib.import_module("mlx_lm.generate")
    edits.wrap_method(generate.GenerationBatch, "filter", _filter_empty_slots_too)


def _filter_empty_slots_too(original: Function, batch: Any, /, *args: Any, **kwargs: Any) -> Any:
    result = original(batch, *args, **kwargs)
    if not any(batch.logits_processors):
        batch.logits_processors = [[] for _ in batch.uids]
    if not any(batch.samplers):
        batch.samplers = [None] * len(batch.uids)
    return result


def probe() -> bool:
    from ._probes.batches import control, counting_batch

    mx = importlib.import_module("mlx.core")

    def ban_3(_: Any, logits: Any) -> Any:
        return mx.where(mx.arange(8) == 3, -99, logits)

    def tokens_after_a_leaver(option: dict[str, Any], is_cancelled: bool, stays: bool) -> list[int]:
        with counting_batch() as batch:
            leaver = batch.insert([1], 6 if is_cancelled else 1)
            if stays:
                batch.insert([1], 4)
            batch.step()
            batch.step()
            if is_cancelled:
                batch.cancel(leaver)
            return batch.run(2, **option)

    options: list[dict[str, Any]] = [
        {"logits_processors": [ban_3]},
        {"samplers": lambda logprobs: mx.argmin(logprobs, axis=-1)},
    ]
    for option in options:
        with counting_batch() as batch:
            alone = batch.run(2, **option)
        control(alone[1] != 3, "the option changes the second token")
        if any(
            tokens_after_a_leaver(option, *how) != alone for how in product([False, True], repeat=2)
        ):
            return True
    return False


PATCH = Patch(
    id="batch-row-alignment",
    kind="wrong",
    needed_by="with per-request processors or samplers",
    symptom=(
        "After a plain request leaves the batch, the next request's logits processors or sampler "
        "act on its first token only, or on another request."
    ),
    affects=SpecifierSet(">=0.31.2,<0.32.0"),
    upstream_status="fixed",
    upstream_links=(
        "https://github.com/ml-explore/mlx-lm/pull/1225",
        "https://github.com/ml-explore/mlx-lm/pull/1772",
    ),
    scenarios=(
        "thinking-budget-order",
        "thinking-budget-neighbour",
        "thinking-budget-open-prompt",
        "thinking-budget-long-marker",
        "thinking-budget-cancelled",
        "sampler-order",
        "grammar-order",
        "live-processors-survive",
        "batch-churn",
        "server-processor-order",
    ),
    install=install,
    probe=probe,
)
