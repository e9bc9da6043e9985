import sys
import types

import mlx.core as mx
import pytest

sys.modules["accelerator"] = types.ModuleType("accelerator")


@pytest.fixture
def generator():
    from mlx_lm.generate import BatchGenerator
    from mlx_lm.models import llama

    mx.disable_compile()
    sizes = {"hidden_size": 8, "intermediate_size": 8, "vocab_size": 8, "rms_norm_eps": 1e-5}
    counts = {"num_hidden_layers": 1, "num_attention_heads": 1}
    return BatchGenerator(llama.Model(llama.ModelArgs("llama", **sizes, **counts)))
