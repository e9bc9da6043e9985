"""Give a model the RoPE settings that transformers reads from the same configuration.

transformers 5 saves them inside `rope_parameters`, where most of mlx-lm's models do not look. Each
`ModelArgs` gets them under the names that it has. The configuration itself is left as it was.
What a model cannot take is logged, and stays as mlx-lm reads it.
"""

import copy
import importlib
import inspect
import sys
from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from packaging.specifiers import SpecifierSet

from ._core.edits import Edits, Function
from ._core.hooks import original_of
from ._core.patch import Patch
from ._shared import yarn
from ._shared.rope_settings import NAMES, Config, changes_for, is_by_layer, settings_in

_ROPE_UTILS = "mlx_lm.models.rope_utils"
_SCALING = ("rope_scaling", "rope_parameters", "yarn_only_types")
# What a model raises for a setting that it does not take. A lack of memory is not among these.
_REFUSALS = (
    ArithmeticError,
    AssertionError,
    AttributeError,
    LookupError,
    NotImplementedError,
    TypeError,
    ValueError,
)


@dataclass
class _Load:
    """A model gets all of our changes, or failing that those without the scaling, or else none."""

    steps_back: int = 0
    is_changed: bool = False


_load = ContextVar[_Load]("load")


def install(edits: Edits) -> None:
    base = importlib.import_module("mlx_lm.models.base").BaseModelArgs
    original = vars(base)["from_dict"].__func__

    def from_dict(cls: type, params: Config) -> Any:
        return _read(original, cls, params)

    edits.set(base, "from_dict", classmethod(from_dict))
    utils = importlib.import_module("mlx_lm.utils")
    edits.wrap_function(utils.load_model, _obey_the_caller)
    edits.wrap_function(utils.load_model, _load_what_it_takes)
    edits.wrap_function(importlib.import_module(_ROPE_UTILS).initialize_rope, _build_rope)


def _read(original: Function, cls: type, config: Config) -> Any:
    changes, load = changes_for(cls, config), _load.get(_Load())
    if not changes:
        return original(cls, config)
    try:
        stock = settings_in(original(cls, copy.deepcopy(config)))
    except Exception:  # It lacks a key.
        stock = {}
    unscaled = {key: value for key, value in changes.items() if key not in _SCALING}
    for attempt in [changes, unscaled][load.steps_back :]:
        try:
            args = original(cls, copy.deepcopy(config | attempt))
            ours = settings_in(args)
            _try_scaling(cls, [ours[key] for key in ours if not stock.get(key)])
        except _REFUSALS as error:
            # No witness: mlx-lm's reading stands.
            PATCH.note_limit(f"{cls.__module__} refuses a RoPE setting: {error!r}")
            continue
        if keys := [k for k in ours if ours[k] != stock.get(k) or yarn.is_unrounded(ours[k])]:
            what = f"{cls.__module__} gets {', '.join(keys)} as transformers reads them"
            PATCH.note_change(what, logs_each=True)
            load.is_changed = True
        return args
    return original(cls, config)


def _try_scaling(cls: type, settings: Sequence[Any]) -> None:
    """Some types load, and then raise in a batch. A model with its own RoPE may know more types."""
    layers = (each for each in vars(sys.modules[cls.__module__]).values() if isinstance(each, type))
    homes = {each.__module__ for each in layers} - {_ROPE_UTILS}
    if not any(hasattr(sys.modules.get(each), "initialize_rope") for each in homes):
        return
    mx, rope_utils = map(importlib.import_module, ("mlx.core", _ROPE_UTILS))
    for scaling in (each for each in settings if isinstance(each, dict) and "type" in each):
        dims = 2 * len(scaling.get("long_factor", range(8)))
        rope = original_of(rope_utils.initialize_rope)(dims, 1e4, False, scaling, 64)
        rope(mx.zeros((2, 1, 1, dims)), offset=mx.array([0, 1]))


def _load_what_it_takes(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    """A model may also refuse a setting as late as when it builds its layers."""
    refusals: list[Exception] = []
    while True:
        token = _load.set(load := _Load(steps_back=len(refusals)))
        try:
            loaded = original(*args, **kwargs)
            break
        except _REFUSALS as error:
            refusals.append(error)  # No witness: mlx-lm's reading stands.
            if not load.is_changed:
                raise refusals[0] from refusals[0].__cause__
        finally:
            _load.reset(token)
    for refusal in refusals:
        PATCH.note_limit(f"the model refuses a RoPE setting: {refusal!r}")
    return loaded


def _obey_the_caller(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    """A flat setting in `model_config` must still win over the file's `rope_parameters`."""
    utils = importlib.import_module("mlx_lm.utils")
    call = inspect.signature(utils.load_model).bind(*args, **kwargs)
    wanted = call.arguments.get("model_config") or {}
    if "rope_parameters" not in wanted and wanted.keys() & {*NAMES, "rope_scaling"}:
        stored = utils.load_config(call.arguments["model_path"]).get("rope_parameters")
        if isinstance(stored, dict) and not is_by_layer(stored):
            call.arguments["model_config"] = wanted | {"rope_parameters": _with(wanted, stored)}
    return original(*call.args, **call.kwargs)


def _with(wanted: Config, stored: Config) -> Config:
    if "rope_scaling" in wanted and not wanted["rope_scaling"]:
        stored = stored | {"rope_type": "default", "type": "default"}
    return stored | {key: wanted[key] for key in NAMES if key in wanted}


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
    if settings != scaling_config or yarn.is_unrounded(settings):
        PATCH.note_change("YaRN's keys are read as transformers reads them")
    if settings and yarn.is_unrounded(settings):
        yarn.unround(rope, settings, base)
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
        "config-yarn-keys",
    ),
    install=install,
    probe=probe,
    counts=True,
)
