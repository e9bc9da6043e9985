"""Do not pad the prompts of a model whose recurrent layers may take that in: prefill by length.

A batch pads shorter prompts. Attention masks the padding, but each recurrent layer must keep it
out of its state by itself, and jamba's and many others' do not. Decoding stays batched.
"""

import copy
import functools
import importlib
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from ._core.edits import Edits, Function
from ._core.patch import Patch
from ._core.versions import doubt_about, version_of
from ._shared.caches import parts_of

# The architectures that keep padding out by themselves, each from this release on.
SOUND_FROM = {
    **dict.fromkeys(["lfm2", "lfm2-vl", "lfm2_moe"], "0.30.7"),
    **dict.fromkeys(["qwen3_5", "qwen3_5_moe", "qwen3_next", "kimi_k3", "kimi_linear"], "0.32.0"),
    **dict.fromkeys(["bailing_hybrid", "bailing_moe_v3", "gear"], "0.32.0"),
    **dict.fromkeys(["falcon_h1", "granitemoehybrid", "mamba2", "plamo2"], "0.32.2"),
}


def install(edits: Edits) -> None:
    generate = importlib.import_module("mlx_lm.generate")
    if hasattr(generate, "PromptProcessingBatch"):
        edits.wrap_method(generate.PromptProcessingBatch, "prompt", _prefill_by_length)
    else:  # Up to 0.31.1.
        edits.wrap_method(generate.BatchGenerator, "_process_prompts", _start_by_length)


def _prefill_by_length(original: Function, batch: Any, /, tokens: list[list[int]]) -> Any:
    groups = _rows_by(map(len, tokens))
    if (
        len(groups) < 2
        or len(tokens) != len(batch.uids)
        or not _may_take_in_padding(batch.model, batch.prompt_cache)
    ):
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
    if len(groups) < 2 or not _may_take_in_padding(generator.model, prompts[0][3]):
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


def _may_take_in_padding(model: Any, cache: list[Any]) -> bool:
    # No witness: mlx-lm's own prefill stands.
    if _is_known_sound(type(model).__module__.removeprefix("mlx_lm.models.")):
        return False
    state = importlib.import_module("mlx_lm.models.cache").ArraysCache
    return any(isinstance(part, state) for part in parts_of(cache))


@functools.cache
def _is_known_sound(architecture: str) -> bool:
    if architecture not in SOUND_FROM:
        return False
    # No witness: mlx-lm's own prefill stands.
    version, first = Version(version_of("mlx-lm")), Version(SOUND_FROM[architecture])
    # A commit may call itself by a release's number before it has that release's fix.
    return version > first if doubt_about("mlx-lm") else version >= first


def probe() -> bool:
    from ._probes.architectures import CONFIGS, takes_in_padding
    from ._probes.batches import batch_on, generate
    from ._probes.caches import Recurrent
    from ._probes.sampling import sampling

    def is_padded(lengths: list[int], is_warm: bool, layout: str, step: int) -> bool:
        model = Recurrent(layout == "attends first", layout == "nested")
        with batch_on(model, prefill_step_size=step) as batch:
            for length in lengths:
                batch.insert([1] * length, 1, caches=model.warm_cache() if is_warm else None)
            batch.finish()
        return 0 in model.seen

    cases = [
        ([2, 3], False, "plain", 8),
        ([3, 2, 3], False, "attends first", 8),
        ([4, 5, 6], False, "plain", 2),
        ([3, 2], True, "plain", 8),
        ([2, 3], False, "nested", 8),
    ]

    def is_padded_in_segments() -> bool:
        """A server ends a segment where it keeps a cache, as after a system message."""
        with batch_on(model := Recurrent(False, False)) as batch:
            for segments in ([[1] * 2, [1] * 6], [[1] * 5, [1] * 3]):
                batch.insert_segments(segments)
            batch.finish()
        return 0 in model.seen

    def is_wrong() -> bool:
        # Padding is much quicker to see, so only the shapes that have some are tried on all.
        shapes = ([3 * length for length in case[0]] for case in cases if is_padded(*case))
        if any(takes_in_padding(arch, each) for each in shapes for arch in CONFIGS):
            return True
        if hasattr(generate.BatchGenerator, "insert_segments") and is_padded_in_segments():
            return any(takes_in_padding(arch, [8, 8], first=[2, 5]) for arch in CONFIGS)
        # A fix that groups the rows by length must also put them back in order.
        return takes_in_padding(next(iter(CONFIGS)), [6, 8, 4])

    return sampling(is_wrong)


PATCH = Patch(
    id="padding-jamba",
    kind="wrong",
    needed_by="hybrid and recurrent models",
    symptom="With jamba and other recurrent models, a longer prompt in the batch changes a reply.",
    affects=SpecifierSet(">=0.30.7"),
    upstream_status="unreported",
    upstream_links=(),
    scenarios=("padding-jamba", "padding-qwen3-next", "padding-granite", "padding-recurrent"),
    install=install,
    probe=probe,
)
