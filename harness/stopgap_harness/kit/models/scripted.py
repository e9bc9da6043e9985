"""The models that scenarios run on: scripted ones, and real weights."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import mlx.core as mx
import mlx_lm
import numpy as np
from mlx_lm.models import llama

from stopgap_harness.served_model.weights import scripted_llama


@dataclass(frozen=True, eq=False)
class Model:
    name: str
    module: Any
    end_tokens: tuple[int, ...] = ()
    tokenizer: Any = None


def scripted_model(
    successors: Mapping[int, Mapping[int, float]], end_tokens: tuple[int, ...] = ()
) -> Model:
    """Build a real llama in which `successors[last token]` is the next token's distribution."""
    size = 1 + max(max(last, *following) for last, following in successors.items())
    config, weights = scripted_llama(successors, size, head_size=8, otherwise={})
    module = llama.Model(llama.ModelArgs.from_dict(config))
    module.load_weights(
        [(name, mx.array(np.reshape(values, shape))) for name, (shape, values) in weights.items()]
    )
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
