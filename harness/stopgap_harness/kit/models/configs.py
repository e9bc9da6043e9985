"""Small configurations: derived from an architecture's `ModelArgs`, or shrunk from a real one."""

import dataclasses
import importlib
import sys
from collections.abc import Iterable, Sequence
from types import ModuleType
from typing import Any

from stopgap_harness.kit.models.config_overrides import OVERRIDES
from stopgap_harness.kit.models.config_values import counts_layers, filler_for, size_for

Config = dict[str, Any]

MOST_LAYERS = 4


def derived(arch: str, layers: int, fills_optional: bool) -> Config:
    """With `fills_optional`, keys that default to None get a value too."""
    outer, inner = fields_of(arch)
    text = _from_fields(inner or outer, layers, fills_optional) | _overrides(arch, layers)
    if inner:
        text = _from_fields(outer, layers, False) | {"text_config": {"model_type": arch} | text}
    return {"model_type": arch} | text


def shrunk(arch: str, real: Config, uses_overrides: bool) -> Config:
    """Keep a real model's switches and kinds of layer, and replace its sizes."""
    outer, inner = fields_of(arch)
    overrides = _overrides(arch, MOST_LAYERS) if uses_overrides else {}
    text = real.get("text_config") if isinstance(real.get("text_config"), dict) else None
    if inner and text:
        return _shrunk_for(outer, real) | {"text_config": _shrunk_for(inner, text) | overrides}
    return _shrunk_for(inner or outer, (text or {}) | real) | overrides


def _overrides(arch: str, layers: int) -> Config:
    return {
        key: value[:layers] if isinstance(value, list) else value
        for key, value in OVERRIDES.get(arch, {}).items()
    }


def fields_of(arch: str) -> tuple[Sequence[Any], Sequence[Any]]:
    """The fields of `ModelArgs`, and if it wraps a `text_config`, those that read that."""
    module = importlib.import_module(f"mlx_lm.models.{arch}")
    outer = [field for field in dataclasses.fields(module.ModelArgs) if field.init]
    if not any(field.name == "text_config" for field in outer):
        return outer, ()
    for home in (module, *_siblings_used_by(module)):
        for name, each in vars(home).items():
            is_other = isinstance(each, type) and each is not module.ModelArgs
            if is_other and dataclasses.is_dataclass(each) and "vision" not in name.lower():
                inner = [field for field in dataclasses.fields(each) if field.init]
                if any(counts_layers(field.name) for field in inner):
                    return outer, inner
    return outer, ()


def _siblings_used_by(module: ModuleType) -> list[ModuleType]:
    names = (
        value.__name__ if isinstance(value, ModuleType) else str(getattr(value, "__module__", ""))
        for value in vars(module).values()
    )
    return [sys.modules[name] for name in names if name.startswith("mlx_lm.models.")]


def _from_fields(fields: Iterable[Any], layers: int, fills_optional: bool) -> Config:
    config: Config = {}
    for field in fields:
        key, is_optional = field.name, field.default is None
        if key == "model_type" or (is_optional and not fills_optional):
            continue
        if (size := _size_of(field, layers)) is not None:
            config[key] = size
        elif _is_required(field) or (is_optional and filler_for(key, "") is not None):
            value = filler_for(key, str(field.type))
            config[key] = (value * layers)[:layers] if isinstance(value, list) else value
    return config


def _is_required(field: Any) -> bool:
    return bool(field.default is field.default_factory is dataclasses.MISSING)


def _size_of(field: Any, layers: int) -> Any:
    if "bool" in str(field.type):
        return None
    return layers if counts_layers(field.name) else size_for(field.name)


def _shrunk_for(fields: Sequence[Any], real: Config) -> Config:
    defaults = {f.name: f.default for f in fields if isinstance(f.default, int | float)}
    read = {field.name for field in fields} - {"quantization", "vision_config", "text_config"}
    read |= {"model_type", "rope_parameters"}  # A patch or a loader may read the latter.
    wanted = {key: value for key, value in real.items() if key in read}
    layers = next((v for k, v in (defaults | real).items() if counts_layers(k)), None)
    small = _shrunk_value("", defaults | wanted, layers)
    config = {k: v for k, v in small.items() if k in wanted or v != defaults[k]}
    if real.get("num_key_value_heads", 0) == real.get("num_attention_heads"):
        config["num_key_value_heads"] = config.get("num_attention_heads")
    return config


def _shrunk_value(key: str, value: Any, layers: object) -> Any:
    if isinstance(value, dict):
        return {name: _shrunk_value(name, each, layers) for name, each in value.items()}
    if key in ("short_factor", "long_factor") and isinstance(value, list):
        return value[: size_for("head_dim") // 2]
    if isinstance(value, list) and len(value) == layers:
        return [_shrunk_value(key, each, None) for each in _one_of_each_kind(value)]
    if isinstance(value, str) and "pattern" in key and len(value) == layers:
        return "".join(_one_of_each_kind(value))
    size = MOST_LAYERS if counts_layers(key) else size_for(key)
    if size is None or isinstance(value, bool) or not isinstance(value, int | float):
        return value
    return size if isinstance(size, float) else min(size, value)


def _one_of_each_kind(layers: Sequence[Any]) -> list[Any]:
    """The first few, with repeats giving way to the kinds that come only later."""
    kept = list(layers[:MOST_LAYERS])
    for kind in layers:
        repeats = [at for at, each in enumerate(kept) if each in kept[:at]]
        if kind not in kept and repeats:
            kept[repeats[-1]] = kind
    return kept
