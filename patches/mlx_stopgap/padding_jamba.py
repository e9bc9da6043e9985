"""Never pad the prompts of a model with recurrent layers: prefill each length on its own.

A batch pads shorter prompts. Attention masks the padding, but each recurrent layer must keep it
out of its state by itself, and jamba's and many others' do not. Decoding stays batched.
"""

import copy
import importlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from packaging.specifiers import SpecifierSet

from ._core.edits import Edits, Function
from ._core.patch import Patch
from ._shared.caches import parts_of


def install(edits: Edits) -> None:
    generate = importlib.import_module("mlx_lm.generate")
    if hasattr(generate, "PromptProcessingBatch"):
        edits.wrap_method(generate.PromptProcessingBatch, "prompt", _prefill_by_length)
    else:  # Up to 0.31.1.
        edits.wrap_method(generate.BatchGenerator, "_process_prompts", _start_by_length)


def _prefill_by_length(original: Function, batch: Any, /, tokens: list[list[int]]) -> Any:
    groups = _rows_by(map(len, tokens))
    if len(groups) < 2 or len(tokens) != len(batch.uids) or not _is_recurrent(batch.prompt_cache):
        return original(batch, tokens)
    caches = []
    for rows in groups:
        part = copy.copy(batch)
        part.uids, part.tokens = [batch.uids[r] for r in rows], [batch.tokens[r] for r in rows]
        part.prompt_cache = copy.deepcopy(batch.prompt_cache)  # The arrays' memory is shared.
        for layer in part.prompt_cache:
            layer.filter(rows)
        original(part, [tokens[row] for row in rows])
        caches.append(part.prompt_cache)
    order = [row for rows in groups for row in rows]
    for layer, *others in zip(*caches, strict=True):
        for other in others:
            layer.extend(other)
        layer.filter([order.index(row) for row in range(len(tokens))])
    batch.prompt_cache = caches[0]
    return None


def _start_by_length(original: Function, generator: Any, /, prompts: list[Any]) -> Any:
    """A prompt here is a tuple of its uid, tokens, limit, cache and more."""
    groups = _rows_by(len(prompt[1]) for prompt in prompts)
    if len(groups) < 2 or not _is_recurrent(prompts[0][3]):
        return original(generator, prompts)
    batch, *others = (original(generator, [prompts[row] for row in rows]) for rows in groups)
    for other in others:
        batch.extend(other)
    return batch


def _rows_by(lengths: Iterable[int]) -> list[list[int]]:
    rows = defaultdict(list)
    for row, length in enumerate(lengths):
        rows[length].append(row)
    return list(rows.values())


def _is_recurrent(cache: list[Any]) -> bool:
    state = importlib.import_module("mlx_lm.models.cache").ArraysCache
    return any(isinstance(part, state) for part in parts_of(cache))


def probe() -> bool:
    """Asks only whether such a model gets padding: no probe could try every architecture."""
    from ._probes.batches import batch_on
    from ._probes.caches import Recurrent

    def is_padded(shorter: int, caches: Sequence[Any] = (None, None), **options: Any) -> bool:
        with batch_on(model := Recurrent(), **options) as batch:
            for length, cache in enumerate(caches, start=shorter):
                batch.insert([1] * length, 1, caches=cache)
            batch.finish()
        return 0 in model.seen

    warm = [Recurrent().warm_cache() for _ in range(2)]
    return is_padded(2) or is_padded(4, prefill_step_size=2) or is_padded(2, warm)


PATCH = Patch(
    id="padding-jamba",
    symptom="With jamba and other recurrent models, a longer prompt in the batch changes a reply.",
    affects=SpecifierSet(">=0.30.7"),
    upstream_status="unreported",
    upstream_links=(),
    scenarios=("padding-jamba", "padding-qwen3-next", "padding-granite", "padding-recurrent"),
    install=install,
    probe=probe,
)
