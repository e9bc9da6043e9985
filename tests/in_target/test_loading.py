"""`config-rope` on the forms of configuration that its scenarios leave out."""

import mlx.core as mx
import pytest

import mlx_stopgap
from mlx_stopgap._core.activity import counts
from stopgap_harness.kit.models.folders import loaded
from stopgap_harness.kit.models.small import usual_config
from stopgap_harness.kit.models.weights import build
from stopgap_harness.kit.trials.spellings import ROPES, changed

pytestmark = [pytest.mark.on("==0.32.2"), pytest.mark.usefixtures("uncompiled")]
THETA, YARN = {"rope_theta": 50.0}, ROPES["yarn"]
WHOLE = {"partial_rotary_factor": 1.0}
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
        (
            "deepseek_v2",
            {"rope_scaling": YARN | {"attention_factor": 1.0}},
            {"rope_scaling": YARN | {"mscale": 0}},
        ),
    ],
)
def test_each_load_that_is_changed_is_right_and_logged(arch, keys, meaning, caplog):
    right = logits(arch, meaning)
    assert not mx.allclose(logits(arch, keys), right, atol=1e-4)
    mlx_stopgap.apply("config-rope")
    assert all(mx.allclose(logits(arch, keys), right, atol=1e-4) for _ in range(2))
    assert caplog.text.count("config-rope changed an outcome") == 2
