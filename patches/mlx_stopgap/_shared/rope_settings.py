"""RoPE settings as transformers reads them, under the names that a model has for them."""

import inspect
from collections.abc import Collection
from typing import Any

from . import yarn

Config = dict[str, Any]

# The names that mlx-lm's models have for each setting.
NAMES = {
    "rope_theta": ("rope_theta", "rotary_emb_base"),
    "partial_rotary_factor": ("partial_rotary_factor", "rotary_pct"),
}
_SLIDING_THETAS = ("rope_local_base_freq", "swa_rope_theta", "rope_local_theta")
# These miss the older spelling.
_READ_ONLY_THE_NEW = ("glm_moe_dsa", "minimax_m3_vl", "ministral3", "mistral4", "qwen3_5")
_ORIGINAL = "original_max_position_embeddings"


def changes_for(cls: type, config: Config) -> Config:
    fields = inspect.signature(cls).parameters
    changes = _flat(config, fields) | _nested(config, cls.__module__.rpartition(".")[2])
    for key in ("rope_scaling", "rope_parameters"):
        if isinstance(settings := (config | changes).get(key), dict):
            changes[key] = _completed(settings, config, fields)
    if "partial_rotary_factor" in fields:  # Then the model works that out itself.
        changes.pop("rotary_dim", None)
    return {key: value for key, value in changes.items() if key in fields}


def _flat(config: Config, fields: Collection[str]) -> Config:
    """The settings under each name that a model may have for them."""
    given, scaling = config.get("rope_parameters"), config.get("rope_scaling")
    if is_by_layer(given):
        return {} if "rope_parameters" in fields else _flat_by_layer(config, fields)
    settings = given if isinstance(given, dict) else {}
    if scaling and isinstance(scaling, dict):
        # transformers then takes nothing from rope_parameters. What only that has is still meant.
        only_there = {key: value for key, value in settings.items() if config.get(key) is None}
        return _renamed(only_there | scaling, config)
    return _renamed(settings, config) | {"rope_scaling": _scaling_in(settings)} if settings else {}


def _flat_by_layer(config: Config, fields: Collection[str]) -> Config:
    given = config["rope_parameters"]
    by_type = {kind: each for kind, each in given.items() if isinstance(each, dict)}
    full, sliding = by_type.get("full_attention", {}), by_type.get("sliding_attention", {})
    flat = _renamed(full, config) | {"rope_scaling": _scaling_in(full)}
    if "rope_theta" in sliding:
        flat |= dict.fromkeys(_SLIDING_THETAS, sliding["rope_theta"])
    if "partial_rotary_factors" in fields and config.get("layer_types"):  # It takes lists.
        layers = [full | by_type.get(kind, {}) for kind in config["layer_types"]]
        flat["rope_theta"] = [each.get("rope_theta") for each in layers]
        flat["partial_rotary_factors"] = [each.get("partial_rotary_factor", 1.0) for each in layers]
        flat["yarn_only_types"] = [kind for kind in by_type if _scaling_in(by_type[kind])]
    # Beside a flat key that it does not know, transformers saves only its own default here.
    return {key: value for key, value in flat.items() if config.get(key) is None}


def _renamed(settings: Config, config: Config) -> Config:
    given = {key: value for key, value in settings.items() if value is not None}
    flat = {name: given[key] for key, names in NAMES.items() if key in given for name in names}
    if "partial_rotary_factor" in given and config.get("head_dim") and "rotary_dim" not in config:
        flat["rotary_dim"] = int(config["head_dim"] * given["partial_rotary_factor"])
    if _ORIGINAL in given and _ORIGINAL not in config:
        flat[_ORIGINAL] = given[_ORIGINAL]
    return flat


def _nested(config: Config, arch: str) -> Config:
    scaling = config.get("rope_scaling") or {}
    if arch not in _READ_ONLY_THE_NEW or not isinstance(scaling, dict):
        return {}
    given = config.get("rope_parameters") or {}
    flat = {key: config[key] for key in NAMES if config.get(key) is not None}
    settings = given | flat | scaling | (_scaling_in(scaling) or {}) if scaling else flat | given
    return {"rope_parameters": settings} if settings else {}


def is_by_layer(settings: object) -> bool:
    """A stray key may stand beside the types of layer. transformers ignores it."""
    return isinstance(settings, dict) and any(isinstance(e, dict) and e for e in settings.values())


def _scaling_in(settings: Config) -> Config | None:
    """Some models ask for `type`, and some for `rope_type`."""
    kind = settings.get("rope_type") or settings.get("type") or "default"
    scaling = settings | {"type": kind, "rope_type": kind}
    return None if kind == "default" else scaling


def _completed(settings: Config, config: Config, fields: Collection[str]) -> Config:
    """With what transformers takes from outside the settings, and YaRN's keys in mlx-lm's terms."""
    longest = config.get("max_position_embeddings")
    if is_by_layer(settings):
        return {
            # No witness: a stray key stays as it is.
            kind: yarn.translated(each, longest) if isinstance(each, dict) else each
            for kind, each in settings.items()
        }
    kind = settings.get("rope_type") or settings.get("type")
    if kind in ("llama3", "longrope", "yarn") and _ORIGINAL not in fields:
        length = config.get(_ORIGINAL) or settings.get(_ORIGINAL) or longest
        # No witness: with no length known, nothing changes.
        settings = settings | {_ORIGINAL: length} if length else settings
    return yarn.translated(settings, longest)


def settings_in(args: Any) -> Config:
    """Those that decide the numbers, without the differences that are only of spelling."""

    def plain(value: Any) -> Any:
        if is_by_layer(value):
            # No witness: it only decides what is counted.
            return {kind: plain(each) for kind, each in value.items()}
        if not isinstance(value, dict):
            return value
        scaling = _scaling_in(value) or {}
        return {key: each for key, each in scaling.items() if key not in NAMES} or None

    return {
        key: plain(each) for key, each in vars(args).items() if "rope" in key or "rotary" in key
    }
