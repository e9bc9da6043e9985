"""Greedy decoding, plain and speculative, and how to tell whether two replies agree.

Standalone scripts quote this file, so it imports nothing of ours.
"""

import importlib
from itertools import islice
from typing import Any

import mlx.core as mx
import numpy as np
from mlx_lm.generate import generate_step, speculative_generate_step
from mlx_lm.models.cache import make_prompt_cache

Steps = list[tuple[int, Any]]  # Each token of a reply, with the log-probabilities behind it.

TOLERANCE = 2e-3


def decode(model: Any, prompt: list[int], length: int, **options: Any) -> Steps:
    return list(generate_step(mx.array(prompt), model, max_tokens=length, **options))


def tokens_of(steps: Steps) -> list[int]:
    return [token for token, _ in steps]


def difference(found: Steps, expected: Steps, tolerance: float = TOLERANCE) -> str:
    """Say how two replies differ, or nothing if they agree up to rounding."""
    tokens = f"tokens {tokens_of(found)}, expected {tokens_of(expected)}"
    for at, ((token, ours), (right, theirs)) in enumerate(zip(found, expected, strict=False)):
        ours, theirs = np.array(ours, np.float32), np.array(theirs, np.float32)
        if not np.allclose(ours, theirs, rtol=0, atol=tolerance):
            gap = np.abs(ours - theirs)[ours != theirs].max()
            return f"log-probabilities off by {gap:.2g} at step {at + 1}; {tokens}"
        if token != right:  # After a near tie, each reply may rightly go its own way.
            return tokens if theirs[right] - theirs[token] > 2 * tolerance else ""
    return tokens if len(found) != len(expected) else ""


def full_pass(model: Any, prompt: list[int], reply: list[int]) -> Steps:
    """What the model predicts at each place of the reply, with no cache at all."""
    logits = model(mx.array([prompt + reply[:-1]]))[0, len(prompt) - 1 :]
    return [(row.argmax().item(), row - mx.logsumexp(row)) for row in logits]


def speculate(
    model: Any,
    draft: Any,
    prompt: list[int],
    length: int,
    drafts: int = 2,
    spare: int = 0,
    **options: Any,
) -> tuple[Steps, list[Any]]:
    """Return the reply and the model's cache. With `spare`, stop early, as a stop word does."""
    own = make_prompt_cache(model)
    options = {"num_draft_tokens": drafts, "prompt_cache": own + make_prompt_cache(draft)} | options
    steps = speculative_generate_step(
        mx.array(prompt), model, draft, max_tokens=length + spare, **options
    )
    reply = [(token, logprobs) for token, logprobs, _ in islice(steps, length if spare else None)]
    steps.close()
    return reply, (options["prompt_cache"] or [])[: len(own)]


def new_store() -> Any:
    """The store in which mlx-lm's server keeps prompt caches."""
    return importlib.import_module("mlx_lm.server").LRUPromptCache()
