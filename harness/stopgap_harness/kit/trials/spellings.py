"""A configuration in two spellings: as it is given, and as transformers saves it."""

import copy
import dataclasses
import importlib
import json
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from stopgap_harness.kit.greedy import decode
from stopgap_harness.kit.models.config_values import size_for
from stopgap_harness.kit.models.configs import Config, fields_of
from stopgap_harness.kit.models.folders import loaded
from stopgap_harness.kit.models.small import Unfit
from stopgap_harness.kit.models.weights import build

Pair = tuple[Config, Config]

_LONGER = {"factor": 4.0, "original_max_position_embeddings": 16}
_BY_TYPE: dict[str, Config] = {
    "linear": {"factor": 4.0},
    "llama3": _LONGER | {"low_freq_factor": 1.0, "high_freq_factor": 4.0},
    "yarn": _LONGER,
}
ROPES: dict[str, Config | None] = {"unscaled": None}
ROPES |= {kind: {"type": kind, "rope_type": kind} | keys for kind, keys in _BY_TYPE.items()}
# No model's default, and so small that a few positions tell.
_AWAY = {
    **dict.fromkeys(["rope_theta", "rotary_emb_base"], 50.0),
    **dict.fromkeys(["rope_local_base_freq", "swa_rope_theta"], 20.0),
    **dict.fromkeys(["partial_rotary_factor", "rotary_pct"], 0.75),
}


def text_of(config: Config) -> Config:
    return dict(config.get("text_config") or config)


def changed(config: Config, keys: Config) -> Config:
    config = copy.deepcopy(config)
    config.get("text_config", config).update(keys)
    return config


def rope_keys(arch: str, rope: str) -> Config:
    """Each RoPE setting that the architecture has, away from its default."""
    names = _text_fields(arch)
    keys: Config = {key: value for key, value in _AWAY.items() if key in names}
    return keys | {"rope_scaling": ROPES[rope]} if ROPES[rope] else keys


def with_rope(arch: str, config: Config, rope: str) -> Pair:
    """Raises `Unfit` where transformers would take the settings for another model's."""
    fields, text = _text_fields(arch), text_of(config)
    if ROPES[rope] and ("rope_scaling" not in fields or text.get("rope_parameters")):
        raise Unfit("it has no rope_scaling")
    config = changed(config, rope_keys(arch, rope))
    scaling = text_of(config).get("rope_scaling")
    if scaling and not scaling.keys() & {"type", "rope_type"}:
        raise Unfit("its rope_scaling names no type")
    theirs = text_of(saved_again(config)).get("rope_parameters") or {}
    if "rope_parameters" in fields and "rope_theta" not in fields:
        config = changed(config, {"rope_parameters": theirs or text.get("rope_parameters")})
    elif "factor" in theirs and not (scaling or text.get("rope_parameters")):
        raise Unfit("transformers gives it a scaling of its own")
    return both(arch, config)


def both(arch: str, config: Config) -> Pair:
    """Raises `Unfit` unless mlx-lm runs the first spelling, and transformers takes it."""
    given, theirs = text_of(config), text_of(saved_again(config))
    if given.get("hidden_size") not in (None, theirs.get("hidden_size", given.get("hidden_size"))):
        raise Unfit("transformers looks for its sizes in a text_config")
    # A published file spells these out. Left open, each library would take its own default.
    ours = _values_taken(arch, config, theirs.keys() - given.keys() - {"rope_parameters"})
    for key, value in ours.items():
        # transformers checks types, so it may refuse mlx-lm's null.
        if type(value) is not type(theirs[key]) and not _is_taken(changed(config, {key: value})):
            ours[key] = size_for(key) or theirs[key]
    config = changed(config, ours)
    try:
        decode(loaded(config, build(arch, config)), [1, 2], 1)
    except Exception as error:
        raise Unfit(f"mlx-lm does not load its small configuration: {_gist(error)}") from error
    return config, saved_again(config)


def _is_taken(config: Config) -> bool:
    with suppress(Unfit):
        return bool(saved_again(config))
    return False


def saved_again(config: Config) -> Config:
    transformers = importlib.import_module("transformers")

    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    if config["model_type"] not in transformers.CONFIG_MAPPING:
        raise Unfit("transformers does not know this model type")
    config = copy.deepcopy(config)
    # A derived configuration repeats the outer type there, where transformers has another.
    has_text = "text_config" in transformers.CONFIG_MAPPING[config["model_type"]].sub_configs
    if has_text and config.get("text_config", {}).get("model_type") == config["model_type"]:
        del config["text_config"]["model_type"]
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "config.json")).write_text(json.dumps(config))
        try:
            read = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
            read.save_pretrained(folder)
        except Exception as error:
            raise Unfit(f"transformers refuses its small configuration: {_gist(error)}") from error
        return dict(json.loads(file.read_text()))


def _text_fields(arch: str) -> dict[str, Any]:
    outer, inner = fields_of(arch)
    return {field.name: field for field in inner or outer}


def _values_taken(arch: str, config: Config, keys: set[str]) -> Config:
    """What mlx-lm takes for these keys, which the configuration lacks."""
    try:
        layers = build(arch, config).modules()
    except Exception as error:
        raise Unfit(f"mlx-lm does not build its small configuration: {_gist(error)}") from error
    held = (each for layer in layers for each in vars(layer).values())
    values = {key: field.default for key, field in _text_fields(arch).items()}
    for args in filter(dataclasses.is_dataclass, held):
        if vars(args).keys() >= values.keys():
            values |= vars(args)
    known = keys & values.keys()
    return {key: values[key] for key in sorted(known) if values[key] is not dataclasses.MISSING}


def _gist(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:160]}"
