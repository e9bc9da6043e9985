"""Finds a small configuration on which an architecture runs, and on which a fault would show."""

import copy
import importlib
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import mlx.core as mx
from mlx.utils import tree_flatten
from mlx_lm.models.cache import make_prompt_cache

from stopgap_harness.kit.greedy import TOLERANCE, decode, full_pass
from stopgap_harness.kit.models.configs import MOST_LAYERS, Config, derived, shrunk
from stopgap_harness.kit.models.weights import build

_MOST_WEIGHTS = 5_000_000
# By architecture. Both sides of a comparison must have the same, whatever each would derive.
CONFIGS: dict[str, Config] = {}


class Unfit(Exception):
    """The model builds, but comparing its replies would prove nothing."""


def small_model(model_type: str, seed: int = 0, blur: float = 0, **settings: Any) -> Any:
    """Any architecture, as `stopgap hunt` builds it. `settings` replace keys of its config."""
    config = copy.deepcopy(usual_config(model_type))
    config.get("text_config", config).update(settings)
    return build_to_run(model_type, config, seed, blur)


def build_to_run(arch: str, config: Config, seed: int = 0, blur: float = 0) -> Any:
    """A patch that takes a model gets this one, and none that is only stored or measured."""
    return build(arch, config, seed, blur)


def usual_config(arch: str) -> Config:
    if arch not in CONFIGS:
        CONFIGS[arch] = small_config(arch)
    return CONFIGS[arch]


def small_config(arch: str, real: Config | None = None) -> Config:
    """Derive a configuration, or shrink the `real` one. Raises why none will do."""
    if real is not None:
        return _first_fit(lambda uses_overrides: checked(arch, shrunk(arch, real, uses_overrides)))
    return _first_fit(lambda fills_optional: _with_fewest_layers(arch, fills_optional))


def _first_fit(attempt: Callable[[bool], Config]) -> Config:
    try:
        return attempt(False)
    except Exception:
        return attempt(True)


def _with_fewest_layers(arch: str, fills_optional: bool) -> Config:
    """Two layers take half the time, and will do if they are of all the kinds that four are."""
    few, many = (derived(arch, layers, fills_optional) for layers in (2, MOST_LAYERS))
    with suppress(Exception):
        if _kinds(arch, few) == _kinds(arch, many):
            return checked(arch, few)
    return checked(arch, many)


def _kinds(arch: str, config: Config) -> tuple[set[str], list[str]]:
    model = _unfilled(arch, config)
    names = {re.sub(r"\d+", "", name) for name, _ in tree_flatten(model.parameters())}
    return names, cache_kinds(model)


def cache_kinds(model: Any) -> list[str]:
    caches = (
        each for layer in make_prompt_cache(model) for each in getattr(layer, "caches", [layer])
    )
    return sorted({type(each).__name__ for each in caches})


def _unfilled(arch: str, config: Config) -> Any:
    """MLX is lazy, so this takes no memory whatever its size."""
    module = importlib.import_module(f"mlx_lm.models.{arch}")
    return module.Model(module.ModelArgs.from_dict(copy.deepcopy(config)))


def checked(arch: str, config: Config) -> Config:
    weights = sum(each.size for _, each in tree_flatten(_unfilled(arch, config).parameters()))
    if weights > _MOST_WEIGHTS:
        raise Unfit(f"made as small as we can, it still has {weights:,} weights")
    model = build(arch, config)
    decode(model, [1], 1)
    one, other = (full_pass(model, [first, 2, 3], [0])[0][1] for first in (1, 4))
    if one.dtype != mx.float32:
        raise Unfit(f"it computes in {one.dtype}, whose rounding is above the tolerance")
    if not mx.nan_to_num(mx.abs(one - other)).max().item() > 10 * TOLERANCE:
        raise Unfit("with random weights, its output hardly depends on earlier tokens")
    return config
