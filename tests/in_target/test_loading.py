"""The patches for loading, on the forms of configuration that their scenarios leave out."""

import shutil

import mlx.core as mx
import pytest
from mlx.utils import tree_flatten
from mlx_lm import utils
from mlx_lm.models import rope_utils

import mlx_stopgap
from mlx_stopgap._core.activity import counts
from stopgap_harness.kit.models.folders import loaded
from stopgap_harness.kit.models.small import usual_config
from stopgap_harness.kit.models.weights import build
from stopgap_harness.kit.trials.spellings import ROPES, changed
from stopgap_harness.served_model.folder import write_model
from stopgap_scenarios.test_handover import is_lazy

pytestmark = [pytest.mark.on("==0.32.2"), pytest.mark.usefixtures("uncompiled")]
THETA, YARN = {"rope_theta": 50.0}, ROPES["yarn"]
WHOLE = {"partial_rotary_factor": 1.0}
SLIDING = {"rope_local_base_freq": 20.0}
BY_LAYER = {"full_attention": THETA, "sliding_attention": {"rope_theta": 20.0}}
DEEPSEEK = YARN | {"mscale": 0.707, "mscale_all_dim": 0.707}


def logits(arch, keys):
    model = loaded(changed(usual_config(arch), keys), build(arch, usual_config(arch)))
    return model(mx.array([list(range(1, 21))]))


@pytest.mark.parametrize(
    ("arch", "keys"),
    [
        ("llama", THETA | {"rope_scaling": ROPES["llama3"]}),
        ("llama", {"rope_parameters": {"rope_type": "default", "rope_theta": 10000.0}}),
        ("llama", {"rope_parameters": "nonsense"}),
        ("qwen2", {"rope_scaling": YARN | {"attention_factor": None, "truncate": True}}),
        ("qwen3", {"rope_theta": None, "rope_parameters": THETA | YARN}),
        ("qwen2", {"rope_scaling": YARN | {"attention_factor": 1.0}}),
        ("qwen2", {"rope_scaling": YARN | {"attention_factor": 1.0, "mscale": 2}}),
        ("qwen2", {"rope_scaling": YARN | {"mscale": 0, "mscale_all_dim": 0}}),
        ("qwen2", {"rope_scaling": YARN | {"mscale": 0}}),
        ("deepseek_v2", {"rope_scaling": YARN | {"mscale": 0.7, "mscale_all_dim": 0}}),
        ("deepseek_v3", {"rope_scaling": DEEPSEEK}),
        ("qwen3_5", {"rope_parameters": THETA | {"rope_type": "default"}}),
        ("gemma4_text", {}),
        ("ministral3", {}),
    ],
)
def test_what_is_read_rightly_stays_bit_for_bit_and_is_not_logged(arch, keys):
    stock = logits(arch, keys)
    counts.clear()
    mlx_stopgap.apply("config-rope")
    assert mx.array_equal(logits(arch, keys), stock)
    assert mlx_stopgap.activity()["config-rope"] == 0


@pytest.mark.parametrize(
    ("arch", "keys", "meaning"),
    [
        ("llama", {"rope_theta": 7.0, "rope_parameters": THETA}, THETA),
        ("llama", {"rope_scaling": YARN, "rope_parameters": THETA}, THETA | {"rope_scaling": YARN}),
        ("llama", {"rope_scaling": YARN | THETA}, THETA | {"rope_scaling": YARN}),
        ("qwen3_5", THETA | WHOLE, {"rope_parameters": THETA | WHOLE}),
        ("qwen3_next", {"rope_parameters": WHOLE}, WHOLE),
        ("gemma3_text", {"rope_parameters": BY_LAYER | {"rope_theta": 1e4}}, THETA | SLIDING),
    ],
)
def test_each_load_that_is_changed_is_right_and_logged(arch, keys, meaning, caplog):
    right = logits(arch, meaning)
    assert not mx.allclose(logits(arch, keys), right, atol=1e-4)
    mlx_stopgap.apply("config-rope")
    assert all(mx.allclose(logits(arch, keys), right, atol=1e-4) for _ in range(2))
    assert caplog.text.count("config-rope changed an outcome") == 2


def test_attention_factor_is_left_alone_beside_a_key_that_is_mended():
    scaling = YARN | {"attention_factor": 1.0, "truncate": False, "beta_fast": None}
    stock = rope_utils.initialize_rope(16, 1e4, False, YARN, 64)
    mlx_stopgap.apply("config-rope")
    assert rope_utils.initialize_rope(16, 1e4, False, scaling, 64).mscale == stock.mscale != 1


@pytest.mark.on("==0.31.3", "==0.32.2")
@pytest.mark.parametrize(
    ("arch", "scaling"),
    [
        ("llama", {"rope_type": "dynamic", "factor": 2.0}),  # 0.32 has it, but not in a batch.
        ("llama", {"rope_type": "of next year"}),
        ("kimi_vl", {"rope_type": "dynamic", "factor": 2.0}),
        ("qwen2_moe", YARN),
        ("gpt_oss", {"rope_type": "longrope", "long_factor": [2.0], "short_factor": [1.0]}),
    ],
)
def test_a_scaling_that_the_release_cannot_express_is_logged_and_the_rest_is_mended(
    arch, scaling, caplog
):
    right = logits(arch, THETA)
    mlx_stopgap.apply("config-rope")
    assert mx.allclose(logits(arch, {"rope_parameters": THETA | scaling}), right, atol=1e-4)
    assert "config-rope leaves it to mlx-lm" in caplog.text


def test_what_stock_refuses_is_still_refused():
    mlx_stopgap.apply("config-rope")
    with pytest.raises(ValueError, match="Unsupported RoPE type"):
        logits("llama", {"rope_scaling": {"type": "of next year"}, "rope_parameters": THETA})


@pytest.mark.parametrize("lazy", [True, False])
def test_a_full_fine_tune_is_lazy_only_on_request(tmp_path, lazy):
    folder = write_model(tmp_path)
    (folder / "adapter_config.json").write_text('{"fine_tune_type": "full"}')
    shutil.copy(folder / "model.safetensors", folder / "adapters.safetensors")
    mlx_stopgap.apply("thread-lazy-arrays")
    model, _ = utils.load(str(folder), adapter_path=str(folder), lazy=lazy)
    assert {is_lazy(each) for _, each in tree_flatten(model.parameters())} == {lazy}
