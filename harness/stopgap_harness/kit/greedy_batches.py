"""Decoding through `BatchGenerator`, in whichever shape the installed one has.

Standalone scripts quote this file, so it imports only what they can quote too.
"""

import inspect
from collections import defaultdict
from typing import Any

from mlx_lm.generate import BatchGenerator

from stopgap_harness.kit.greedy import Steps


def advance(batch: Any) -> list[Any]:
    responses = batch.next()
    return list(responses[1] if isinstance(responses, tuple) else responses)


def decode_together(
    model: Any, prompts: list[list[int]], length: int, step: int = 2048, caches: Any = None
) -> list[tuple[Steps, Any]]:
    """Return each prompt's reply and final cache. `step` is the size of a prefill chunk."""
    batch = BatchGenerator(model, prefill_step_size=step)
    uids = batch.insert([*map(list, prompts)], max_tokens=[length] * len(prompts), caches=caches)
    replies: dict[int, Steps] = defaultdict(list)
    ends = {}
    for _ in range(sum(map(len, prompts)) + length + 2):
        for response in advance(batch):
            replies[response.uid].append((response.token, response.logprobs))
            ends[response.uid] = response.prompt_cache
    return [(replies[uid], ends.get(uid)) for uid in uids]


def has_checkpoints() -> bool:
    arguments = inspect.signature(BatchGenerator.insert).parameters
    return hasattr(BatchGenerator, "insert_segments") or "prompt_checkpoints" in arguments


def decode_with_checkpoints(
    model: Any, prompts: list[list[int]], tail: int, length: int, step: int = 2048
) -> list[tuple[Steps, Any]]:
    """Return each reply, and the cache that a server keeps `tail` tokens before a prompt's end."""
    kept: dict[int, Any] = {}
    replies: dict[int, Steps] = defaultdict(list)
    lengths = [length] * len(prompts)
    if hasattr(BatchGenerator, "insert_segments"):
        batch = BatchGenerator(model, prefill_step_size=step)
        uids = batch.insert_segments([[each[:-tail], each[-tail:]] for each in prompts], lengths)
    else:
        batch = BatchGenerator(
            model,
            prefill_step_size=step,
            prompt_checkpoint_callback=lambda rows: kept.update({u: list(c) for u, _, c in rows}),
        )
        uids = batch.insert([*map(list, prompts)], lengths, prompt_checkpoints=-tail)
    for _ in range(sum(map(len, prompts)) + length + 2):
        responses = batch.next()
        prefilled, generated = responses if isinstance(responses, tuple) else ([], responses)
        for uid in (each.uid for each in prefilled if each.end_of_segment):
            if uid not in kept:
                kept[uid] = batch.extract_cache([uid])[uid][0]
        for response in generated:
            replies[response.uid].append((response.token, response.logprobs))
    return [(replies[uid], kept[uid]) for uid in uids]
