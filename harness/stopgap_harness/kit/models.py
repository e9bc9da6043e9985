"""The models that scenarios run on: scripted ones, and real weights."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import mlx.core as mx
import mlx_lm
import numpy as np
from mlx_lm.models import llama

from stopgap_harness.served_model.codes import UNLISTED, UNLISTED_LOGIT, codes_for, width_of


@dataclass(frozen=True, eq=False)
class Model:
    name: str
    module: Any
    end_tokens: tuple[int, ...] = ()
    tokenizer: Any = None


def scripted_model(
    successors: Mapping[int, Mapping[int, float]], end_tokens: tuple[int, ...] = ()
) -> Model:
    """Build a real llama in which `successors[last token]` is the next token's distribution.

    Its attention and MLP write nothing, so the embedding of the last token reaches the head
    untouched, and the head holds the table.
    """
    size = 1 + max(max(last, *following) for last, following in successors.items())
    codes = codes_for(successors)
    width = width_of(codes)
    embedding = np.zeros((size, width), np.float32)
    head = np.full((size, width), UNLISTED_LOGIT, np.float32)
    for last in range(size):
        following = successors.get(last, {})
        for dimension in codes.get(last, UNLISTED):
            embedding[last, dimension] = 1
            head[list(following), dimension] = np.log(list(following.values()))

    module = llama.Model(
        llama.ModelArgs(
            model_type="llama",
            vocab_size=size,
            hidden_size=width,
            num_hidden_layers=1,
            num_attention_heads=1,
            head_dim=8,
            intermediate_size=8,
            rms_norm_eps=1e-12,
            tie_word_embeddings=False,
        )
    )
    module.apply(mx.zeros_like)
    module.model.embed_tokens.weight = mx.array(embedding)
    # The norm scales a one-hot vector by the root of its length.
    module.model.norm.weight = mx.full((width,), width**-0.5)
    module.lm_head.weight = mx.array(head)
    _warm_up(module)
    return Model("scripted", module, end_tokens)


def load_model(folder: str, name: str, trust_remote_code: bool = False) -> Model:
    """Load real weights. They get no end tokens, so that every reply has a known length."""
    consent = {"trust_remote_code": trust_remote_code}
    asks = "trust_remote_code" in inspect.signature(mlx_lm.load).parameters  # Since 0.32.
    module, tokenizer = mlx_lm.load(folder, tokenizer_config=consent, **(consent if asks else {}))
    if mx.default_device() == mx.cpu:
        module.set_dtype(mx.float32)  # Twice the memory, for a far tighter tolerance.
    _warm_up(module)
    return Model(name, module, tokenizer=tokenizer)


def _warm_up(module: Any) -> None:
    """Load the weights and compile the model's kernels before any clock starts."""
    mx.eval(module(mx.array([[0, 0]])), module(mx.array([[0]])))


def logprob_tolerance(dtype: Any) -> float:
    """How far apart two log-probabilities of this type may be through rounding alone."""
    # A few steps of the type's grid at the size of a typical logit.
    return {"bfloat16": 0.25, "float16": 0.03}.get(str(dtype).rpartition(".")[2], 2e-3)
