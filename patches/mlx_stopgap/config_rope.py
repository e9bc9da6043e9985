"""Give a model the RoPE settings that transformers reads from the same configuration.

transformers 5 saves them inside `rope_parameters`, where most of mlx-lm's models do not look. Each
`ModelArgs` gets them under the names that it has. The configuration itself is left as it was.
"""

import copy
import importlib
import inspect
from collections.abc import Collection
from typing import Any

from packaging.specifiers import SpecifierSet

from ._core.edits import Edits, Function
from ._core.patch import Patch
from ._shared import yarn

Config = dict[str, Any]

# The names that mlx-lm's models have for each setting.
_NAMES = {
    "rope_theta": ("rope_theta", "rotary_emb_base"),
    "partial_rotary_factor": ("partial_rotary_factor", "rotary_pct"),
}
_SLIDING_THETAS = ("rope_local_base_freq", "swa_rope_theta", "rope_local_theta")
# These miss the older spelling.
_READ_ONLY_THE_NEW = ("glm_moe_dsa", "minimax_m3_vl", "ministral3", "mistral4", "qwen3_5")
_ORIGINAL = "original_max_position_embeddings"


def install(edits: Edits) -> None:
    base = importlib.import_module("mlx_lm.models.base").BaseModelArgs
    original = vars(base)["from_dict"].__func__

    def from_dict(cls: type, params: Config) -> Any:
        return _read(original, cls, params)

    edits.set(base, "from_dict", classmethod(from_dict))
    edits.wrap_function(importlib.import_module("mlx_lm.utils").load_model, _obey_the_caller)
    rope_utils = importlib.import_module("mlx_lm.models.rope_utils")
    edits.wrap_function(rope_utils.initialize_rope, _build_rope)


def _read(original: Function, cls: type, config: Config) -> Any:
    fields = inspect.signature(cls).parameters
    changes = _flat(config, fields) | _nested(config, cls.__module__.rpartition(".")[2])
    for key in ("rope_scaling", "rope_parameters"):
        if isinstance(settings := (config | changes).get(key), dict):
            changes[key] = _completed(settings, config, fields)
    changes = {key: value for key, value in changes.items() if key in fields}
    if "partial_rotary_factor" in fields:  # Then the model works that out itself.
        changes.pop("rotary_dim", None)
    if not changes:
        return original(cls, config)
    args = original(cls, copy.deepcopy(config | changes))
    try:
        stock = _settings_in(original(cls, copy.deepcopy(config)))
    except Exception:  # It lacks a key.
        stock = {}
    ours = _settings_in(args)
    if keys := [key for key in ours if ours[key] != stock.get(key) or yarn.is_lost(ours[key])]:
        what = f"{cls.__module__} gets {', '.join(keys)} as transformers reads them"
        PATCH.note_change(what, logs_each=True)
    return args


def _flat(config: Config, fields: Collection[str]) -> Config:
    """The settings under each name that a model may have for them."""
    given, scaling = config.get("rope_parameters"), config.get("rope_scaling")
    if _is_by_layer(given):
        return {} if "rope_parameters" in fields else _flat_by_layer(config, fields)
    settings = given if isinstance(given, dict) else {}
    if scaling and isinstance(scaling, dict):
        # transformers then takes nothing from rope_parameters. What only that has is still meant.
        only_there = {key: value for key, value in settings.items() if config.get(key) is None}
        return _renamed(only_there | scaling, config)
    return _renamed(settings, config) | {"rope_scaling": _scaling_in(settings)} if settings else {}


def _flat_by_layer(config: Config, fields: Collection[str]) -> Config:
    by_type = {kind: each or {} for kind, each in config["rope_parameters"].items()}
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
    flat = {name: given[key] for key, names in _NAMES.items() if key in given for name in names}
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
    flat = {key: config[key] for key in _NAMES if config.get(key) is not None}
    settings = given | flat | scaling | (_scaling_in(scaling) or {}) if scaling else flat | given
    return {"rope_parameters": settings} if settings else {}


def _is_by_layer(settings: object) -> bool:
    if not isinstance(settings, dict) or not any(settings.values()):
        return False
    return all(isinstance(each, dict | None) for each in settings.values())


def _scaling_in(settings: Config) -> Config | None:
    """Some models ask for `type`, and some for `rope_type`."""
    kind = settings.get("rope_type") or settings.get("type") or "default"
    scaling = settings | {"type": kind, "rope_type": kind}
    return None if kind == "default" else scaling


def _completed(settings: Config, config: Config, fields: Collection[str]) -> Config:
    """With what transformers takes from outside the settings, and YaRN's keys in mlx-lm's terms."""
    longest = config.get("max_position_embeddings")
    if _is_by_layer(settings):
        return {kind: each and yarn.translated(each, longest) for kind, each in settings.items()}
    kind = settings.get("rope_type") or settings.get("type")
    if kind in ("llama3", "longrope", "yarn") and _ORIGINAL not in fields:
        length = config.get(_ORIGINAL) or settings.get(_ORIGINAL) or longest
        settings = settings | {_ORIGINAL: length} if length else settings
    return yarn.translated(settings, longest)


def _settings_in(args: Any) -> Config:
    """Those that decide the numbers, without the differences that are only of spelling."""

    def plain(value: Any) -> Any:
        if _is_by_layer(value):
            return {kind: plain(each) for kind, each in value.items()}
        if not isinstance(value, dict):
            return value
        scaling = _scaling_in(value) or {}
        return {key: each for key, each in scaling.items() if key not in _NAMES} or None

    return {
        key: plain(each) for key, each in vars(args).items() if "rope" in key or "rotary" in key
    }


def _obey_the_caller(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    """A flat setting in `model_config` must still win over the file's `rope_parameters`."""
    utils = importlib.import_module("mlx_lm.utils")
    call = inspect.signature(utils.load_model).bind(*args, **kwargs)
    wanted = call.arguments.get("model_config") or {}
    if "rope_parameters" not in wanted and wanted.keys() & {*_NAMES, "rope_scaling"}:
        stored = utils.load_config(call.arguments["model_path"]).get("rope_parameters")
        if isinstance(stored, dict) and not _is_by_layer(stored):
            call.arguments["model_config"] = wanted | {"rope_parameters": _with(wanted, stored)}
    return original(*call.args, **call.kwargs)


def _with(wanted: Config, stored: Config) -> Config:
    if "rope_scaling" in wanted and not wanted["rope_scaling"]:
        stored = stored | {"rope_type": "default", "type": "default"}
    return stored | {key: wanted[key] for key in _NAMES if key in wanted}


def _build_rope(
    original: Function,
    dims: int,
    base: float,
    traditional: bool,
    scaling_config: Config | None = None,
    max_position_embeddings: int | None = None,
    **options: Any,
) -> Any:
    settings = scaling_config and yarn.translated(scaling_config, max_position_embeddings)
    rope = original(dims, base, traditional, settings, max_position_embeddings, **options)
    if settings != scaling_config or yarn.is_lost(settings):
        PATCH.note_change("YaRN's keys are read as transformers reads them")
        yarn.finish(rope, settings or {}, base)
    return rope


def probe() -> bool:
    from ._probes.loading import misreads_rope
    from ._probes.sampling import sampling

    return sampling(misreads_rope)


PATCH = Patch(
    id="config-rope",
    kind="wrong",
    needed_by="transformers 5 configs, YaRN",
    symptom="A model loads with the wrong RoPE: rope_parameters and some YaRN keys are not read.",
    affects=SpecifierSet(">=0.30.7"),
    upstream_status="reported",
    upstream_links=(
        "https://github.com/ml-explore/mlx-lm/issues/1563",
        "https://github.com/ml-explore/mlx-lm/issues/1507",
    ),
    scenarios=(
        "config-rope-parameters",
        "config-rope-forms",
        "config-yarn-attention-factor",
        "config-yarn-keys",
    ),
    install=install,
    probe=probe,
    counts=True,
)
