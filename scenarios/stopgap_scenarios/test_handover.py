"""What one thread has loaded or made, another can use."""

import io
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import mlx.core as mx
import pytest
from mlx.utils import tree_flatten
from mlx_lm import utils

from stopgap_harness.kit import control, expect, expect_same, inputs, require, scenario, violation
from stopgap_harness.kit.greedy import Steps, decode
from stopgap_harness.kit.greedy_batches import decode_together
from stopgap_harness.kit.models.folders import loaded
from stopgap_harness.kit.models.small import small_model, usual_config
from stopgap_harness.kit.models.weights import build
from stopgap_harness.kit.trials.spellings import ROPES
from stopgap_harness.kit.workloads.threads import on_another_thread, require_generation_here
from stopgap_harness.served_model.folder import write_model

pytestmark = pytest.mark.usefixtures("uncompiled")

PROMPT = [1, 2, 3, 4]
HANDED_OVER = {"trial": "handed over", "arch": "llama"}


@scenario(
    "thread-lazy-rope",
    faulty_in="mlx>=0.32.0",
    may_fail_in={"metal": "mlx==0.31.2"},
    links=[
        "https://github.com/waybarrios/vllm-mlx/issues/613",
        "https://github.com/raullenchai/Rapid-MLX/issues/170",
    ],
)
@inputs("model", "gives_the_plain_reply", HANDED_OVER | {"rope": "llama3"})
def test_a_loaded_model_runs_on_another_thread() -> None:
    """A llama with Llama 3's RoPE scaling, loaded on one thread, gives its reply on another."""
    config = usual_config("llama") | {"rope_scaling": ROPES["llama3"]}
    built = build("llama", config)
    used, fresh = loaded(config, built), loaded(config, built)
    right = decode(used, PROMPT, 2)
    on_another_thread(require_generation_here)
    control(len(on_another_thread(lambda: decode(used, PROMPT, 2))) == 2, "a used model runs there")
    expect_elsewhere(lambda: decode(fresh, PROMPT, 2), right)


@scenario("thread-lazy-arrays", faulty_in="mlx>=0.31.2")
@inputs("model", "gives_the_plain_reply", {"trial": "handed over", "rope": "yarn"})
def test_loading_leaves_nothing_to_evaluate(tmp_path: Path) -> None:
    """Where each thread has its own streams, loading leaves only lazy weights unevaluated."""
    require(hasattr(mx, "ThreadLocalStream"), "stream for each thread", since="0.31.3")
    folder = write_model(tmp_path, rope_scaling=ROPES["yarn"])
    for lazy in (False, True):
        model, _ = utils.load_model(folder, lazy=lazy)
        control(is_lazy(model.parameters()) == lazy, "the weights are lazy only on request")
        expect(is_lazy(dict(model.layers[0].self_attn.rope)), False, "RoPE is left unevaluated")

    layer = "self_attn.q_proj"
    lora = {"rank": 2, "scale": 1.0, "dropout": 0.0, "keys": [layer]}
    settings = {"num_layers": 1, "lora_parameters": lora}
    (folder / "adapter_config.json").write_text(json.dumps(settings))
    weight = mx.ones((model.args.hidden_size, 2))
    name = f"model.layers.{len(model.layers) - 1}.{layer}.lora_a"
    mx.save_safetensors(str(folder / "adapters.safetensors"), {name: weight})
    model, _ = utils.load(str(folder), adapter_path=str(folder))
    expect(is_lazy(model.parameters()), False, "an adapter is left unevaluated")


def is_lazy(tree: Any) -> bool:
    arrays = [each for _, each in tree_flatten(tree) if isinstance(each, mx.array)]
    mx.export_to_dot(graph := io.StringIO(), arrays)
    return "->" in graph.getvalue()


@scenario(
    "thread-finished-cache",
    faulty_in="mlx>=0.32.0",
    may_fail_in={"metal": "mlx==0.31.2"},
    links=["https://github.com/raullenchai/Rapid-MLX/issues/161"],
)
def test_a_finished_cache_is_of_use_on_another_thread() -> None:
    """From the prompt_cache of a batch's last response, another thread can go on."""
    model = small_model("llama")
    (_, one), (_, other) = (decode_together(model, [PROMPT], 2)[0] for _ in range(2))
    right = decode(model, [5], 2, prompt_cache=one)
    on_another_thread(require_generation_here)
    control(len(on_another_thread(lambda: decode(model, [5], 2))) == 2, "the model runs there")
    expect_elsewhere(lambda: decode(model, [5], 2, prompt_cache=other), right)


def expect_elsewhere(reply: Callable[[], Steps], right: Steps) -> None:
    def evaluated() -> Steps:
        steps = reply()
        mx.eval([row for _, row in steps])
        return steps

    try:
        found = on_another_thread(evaluated)
    except RuntimeError as error:
        if "There is no Stream" not in str(error):
            raise
        # Without the stream's number, which depends on what ran before.
        violation("on another thread: RuntimeError: There is no Stream in current thread")
    expect_same(found, right, "on another thread")
