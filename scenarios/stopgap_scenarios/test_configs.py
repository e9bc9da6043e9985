"""A model is the one that its configuration describes, however transformers spells that."""

import inspect
import json
import math
from contextlib import suppress
from pathlib import Path
from typing import Any

import mlx.core as mx
import pytest
from mlx_lm import utils

from stopgap_harness.kit import Inputs, control, expect, inputs, scenario, violation
from stopgap_harness.kit.http.reciter import IDS, reciter
from stopgap_harness.kit.models.folders import loaded
from stopgap_harness.kit.models.small import usual_config
from stopgap_harness.kit.models.weights import build
from stopgap_harness.served_model.folder import write_model
from stopgap_harness.served_model.script import END, OTHER_END

pytestmark = pytest.mark.usefixtures("uncompiled")

RULE = "gives_the_plain_reply"
RESPELLED = {"trial": "respelled", "arch": "llama"}
THETA = {"rope_theta": 500000.0}
YARN = {"rope_type": "yarn", "factor": 64.0, "original_max_position_embeddings": 128}


@scenario(
    "config-rope-parameters",
    faulty_in=">=0.30.7",
    links=["https://github.com/ml-explore/mlx-lm/issues/953"],
)
@inputs("model", RULE, RESPELLED | {"rope": "llama3"})
def test_rope_parameters_are_read(tmp_path: Path) -> None:
    """A llama reads rope_theta and scaling from rope_parameters, where transformers 5 puts them."""
    config = {"model_type": "llama", "num_hidden_layers": 1, "num_attention_heads": 2}
    config |= {"hidden_size": 32, "intermediate_size": 32, "vocab_size": 32, "rms_norm_eps": 1e-5}

    def logits(**keys: Any) -> Any:
        (tmp_path / "config.json").write_text(json.dumps(config | keys))
        mx.random.seed(0)  # With no stored weights, the model keeps its random ones.
        model, _ = utils.load_model(tmp_path, strict=False)
        return model(mx.arange(32)[None]).tolist()

    theta = {"rope_theta": 500000.0}
    control(logits(**theta) == logits(**theta) != logits(), "a flat rope_theta changes the logits")
    # ModelArgs.from_dict drops rope_parameters, for which llama.ModelArgs has no field.
    nested = logits(rope_parameters={"rope_type": "default"} | theta)
    if nested == logits(rope_theta=10000.0):
        violation("with rope_theta 500000 in rope_parameters, llama runs with rope_theta 10000")
    expect(nested == logits(**theta), True, "the logits are those of the flat form")
    scaling = {"rope_type": "llama3", "factor": 8.0, "original_max_position_embeddings": 16}
    is_same = logits(rope_parameters=scaling | theta) == logits(rope_scaling=scaling, **theta)
    expect(is_same, True, "with Llama 3's scaling, the logits are those of the flat form")


@scenario("config-rope-forms", faulty_in=">=0.30.7")
@inputs(
    "model",
    RULE,
    RESPELLED | {"arch": "gemma3", "rope": "linear"},
    RESPELLED | {"arch": "gpt_neox"},
    RESPELLED | {"arch": "gpt_oss", "rope": "yarn"},
)
def test_every_form_of_rope_parameters_is_read(named: Inputs, tmp_path: Path) -> None:
    """So are settings in a text_config, by type of layer or under other names. The caller's win."""
    named.expect({})
    config = usual_config("llama") | {"rope_parameters": THETA}
    (tmp_path / "config.json").write_text(json.dumps(config))
    model, _ = utils.load_model(tmp_path, strict=False, model_config={"rope_theta": 50.0})
    expect(model.args.rope_theta, 50.0, "rope_theta, as model_config gives it")


@scenario("config-renamed-keys", faulty_in=">=0.30.7")
@inputs("model", RULE, *({"trial": "respelled", "arch": a} for a in ("qwen3_moe", "qwen3_next")))
def test_the_keys_that_transformers_saves_are_read(named: Inputs) -> None:
    """qwen3_moe loads with num_local_experts, and qwen3_next with layer_types for its interval."""
    named.expect({})


@scenario("config-yarn-attention-factor", faulty_in=">=0.30.7")
def test_attention_factor_is_obeyed() -> None:
    """With YaRN's factor 64 and attention_factor 1.0, a vector keeps its length."""
    control(growth_under(YARN) == 1.416, "without that key, it grows as YaRN says")
    expect(growth_under(YARN | {"attention_factor": 1.0}), 1.0, "the growth of a vector")


def growth_under(scaling: dict[str, Any]) -> float:
    config = usual_config("llama") | {"rope_scaling": scaling}
    rope = loaded(config, build("llama", config)).layers[0].self_attn.rope
    turned = rope(mx.ones((1, 1, 1, rope.dims)), offset=3)
    return round(float(mx.linalg.norm(turned).item()) / math.sqrt(rope.dims), 3)


@scenario("config-yarn-keys", faulty_in=">=0.30.7")
@inputs(
    "rope",
    "turns_as_defined",
    {"truncate": False},
    {"mscale": 2},
    {"mscale_all_dim": 1},
    {"factor": None},
    {"beta_fast": None, "beta_slow": 0},
    {"original_max_position_embeddings": "<absent>"},
)
def test_yarn_means_what_transformers_says(named: Inputs) -> None:
    """YaRN obeys truncate, which gpt-oss turns off, and has transformers' defaults and nulls."""
    named.expect()


@scenario(
    "config-end-tokens",
    faulty_in=">=0.30.7",
    links=["https://github.com/Blaizzy/mlx-vlm/issues/1496"],
)
def test_the_end_tokens_of_both_files_count() -> None:
    """An end token that config.json names ends a reply, though generation_config.json omits it."""
    said = ["a", OTHER_END, "b"]
    control(reciter().say(said).text == "a", "it ends a reply if both files name it")
    server = reciter(generation_config={"eos_token_id": [IDS[END]]})
    expect(server.say(said).text, "a", "the reply")


@scenario(
    "model-file-consent",
    faulty_in=">=0.30.7,<0.32.0",
    links=["https://github.com/ml-explore/mlx-lm/issues/1385"],
)
def test_a_models_own_code_needs_consent(tmp_path: Path) -> None:
    """The Python file that config.json names as model_file runs only if the caller trusts it."""
    folder, trace = write_model(tmp_path, model_file="own.py"), tmp_path / "ran"
    code = f"from mlx_lm.models.llama import Model, ModelArgs\nopen({str(trace)!r}, 'w').close()\n"
    (folder / "own.py").write_text(code, "utf-8")
    asks = "trust_remote_code" in inspect.signature(utils.load_model).parameters
    utils.load_model(folder, **({"trust_remote_code": True} if asks else {}))
    control(trace.exists(), "the file runs if it is trusted")
    trace.unlink()
    with suppress(ValueError):
        utils.load_model(folder)
    expect(trace.exists(), False, "the file runs unasked")
