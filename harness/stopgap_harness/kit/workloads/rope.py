"""RoPE settings as a configuration may write them, held against YaRN's definition."""

import json
import math
import re
import tempfile
from pathlib import Path
from typing import Any

import mlx.core as mx
from mlx_lm import utils
from mlx_lm.models import rope_utils

from stopgap_harness.kit.checks import NotApplicable, expect
from stopgap_harness.kit.models.configs import Config
from stopgap_harness.kit.models.small import usual_config
from stopgap_harness.kit.uncompiled import uncompiled_on_cpu
from stopgap_harness.kit.workloads.workload import Given, Workload

_ABSENT = "<absent>"
_DIMS, _THETA, _LONGEST, _POSITION = 32, 5000.0, 8192, 50
_ORIGINAL = "original_max_position_embeddings"
_TURNS_HALF = "minimax"  # It has no scaling, and turns half of each head here.
_OF_ROPE = re.compile("rope_|rotary|yarn")
_KEYS: dict[str, list[Any]] = {
    "factor": [64.0, 4, None, _ABSENT],
    _ORIGINAL: [128, None, _ABSENT],
    "truncate": [_ABSENT, False, True],
    "beta_fast": [_ABSENT, None, 0, 16],
    "beta_slow": [_ABSENT, None, 0, 2],
    "mscale": [_ABSENT, None, 2],
    "mscale_all_dim": [_ABSENT, None, 1],
}
# What a caller of `load_model` passes as `model_config`.
_OVERRIDES: dict[str, Config] = {
    "nothing": {},
    "rope_theta": {"rope_theta": 50.0},
    "no scaling": {"rope_scaling": None},
}


def _scaling(given: Given) -> Config:
    keys = {key: value for key in _KEYS if (value := getattr(given, key)) != _ABSENT}
    return {given.named_by: "yarn"} | keys if _is_scaled(given) else {}


def _is_scaled(given: Given) -> bool:
    return bool(given.written_in == "a call" or given.arch != _TURNS_HALF)


def _config(given: Given) -> Config:
    try:
        usual = {k: v for k, v in usual_config(given.arch).items() if not _OF_ROPE.search(k)}
    except ModuleNotFoundError as error:
        raise NotApplicable(f"this mlx-lm has no {given.arch}") from error
    scaling, theta = _scaling(given), {"rope_theta": _THETA}
    scaling |= {"llama_4_scaling_beta": 0.1} if given.arch == "ministral3" else {}
    if given.arch == _TURNS_HALF:
        usual["head_dim"], theta["partial_rotary_factor"] = 2 * _DIMS, 0.5
    layers = {"layer_types": ["full_attention"] * usual["num_hidden_layers"]}
    written: Config = {
        "by type of layer": layers | {"rope_parameters": {"full_attention": theta | scaling}},
        "rope_scaling": theta | {"rope_scaling": scaling},
        "rope_parameters": {"rope_parameters": theta | scaling},
        "both": {"rope_parameters": theta, "rope_scaling": scaling},
    }
    return usual | {"max_position_embeddings": _LONGEST} | dict(written[given.written_in])


def _layer(given: Given) -> Any:
    if given.written_in == "a call":
        return rope_utils.initialize_rope(_DIMS, _THETA, False, _scaling(given), _LONGEST)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(_config(given)))
        overrides = _OVERRIDES[given.overridden]
        model, _ = utils.load_model(Path(folder), strict=False, model_config=overrides)
    return model.layers[0].self_attn.rope


@uncompiled_on_cpu()
def _turned(given: Given) -> list[float]:
    """A unit vector in each pair of dimensions, after RoPE: the cosines, and then the sines."""
    rope = _layer(given)
    pairs = rope.dims // 2
    turned = rope(mx.array([[[[1.0] * pairs + [0.0] * pairs]]]), offset=_POSITION)
    return list(turned.flatten().tolist())


def _as_defined(given: Given, dims: int) -> list[float]:
    keys = {key: value for key, value in _scaling(given).items() if value is not None}
    overrides = {} if given.written_in == "a call" else _OVERRIDES[given.overridden]
    theta, length = overrides.get("rope_theta", _THETA), keys.get(_ORIGINAL, _LONGEST)
    is_scaled = _is_scaled(given) and "rope_scaling" not in overrides
    factor = 1 if not is_scaled else keys.get("factor", _LONGEST / length)
    turns = keys.get("beta_fast") or 32, keys.get("beta_slow") or 1
    fast, slow = (dims / 2 * math.log(length / math.tau / each, theta) for each in turns)
    if keys.get("truncate", True):
        fast, slow = math.floor(fast), math.ceil(slow)
    fast, slow, angles = max(fast, 0), min(slow, dims - 1), []
    for pair in range(dims // 2):
        share = min(max((pair - fast) / (slow - fast), 0), 1)
        angles.append(_POSITION * theta ** (-2 * pair / dims) * (1 - share + share / factor))

    def growth(mscale: float) -> float:
        return 1 + mscale * math.log(factor) / 10

    has_a_ratio = "mscale" in keys and "mscale_all_dim" in keys
    scale = growth(keys["mscale"]) / growth(keys["mscale_all_dim"]) if has_a_ratio else growth(1)
    return [scale * part(angle) for part in (math.cos, math.sin) for angle in angles]


ROPE = Workload(
    "rope",
    {
        "written_in": ["a call", "rope_scaling", "rope_parameters", "both", "by type of layer"],
        "arch": ["llama", "qwen2", "ministral3", "gpt_oss", "step3p5", _TURNS_HALF],
        "named_by": ["rope_type", "type"],
        **_KEYS,
        "overridden": [*_OVERRIDES],
    },
    _turned,
    ways=("written_in", "arch"),
)


@ROPE.rule
def turns_as_defined(given: Given, turned: list[float]) -> None:
    if not _is_scaled(given):
        expect(len(turned), _DIMS, "the dimensions that are turned")
    right = _as_defined(given, len(turned))
    is_close = all(abs(a - b) < 1e-3 for a, b in zip(turned, right, strict=True))
    expect(is_close, True, "YaRN turns each pair of dimensions as it is defined")
