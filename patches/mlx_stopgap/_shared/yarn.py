"""YaRN's keys as transformers defines them, in the terms that mlx-lm's YaRN understands."""

import importlib
import math
from typing import Any

Settings = dict[str, Any]

_ORIGINAL, _ASSUMED_LENGTH = "original_max_position_embeddings", 4096
_BETAS = {"beta_fast": 32, "beta_slow": 1}
_READ = (
    "factor",
    "mscale",
    "mscale_all_dim",
    _ORIGINAL,
    *_BETAS,
)  # mlx-lm takes no null for these.


def translated(settings: Settings, longest: int | None) -> Settings:
    """Equal to `settings` if mlx-lm reads them rightly. `longest` is max_position_embeddings."""
    if not _is_yarn(settings):
        return settings
    new = {key: value for key, value in settings.items() if value is not None or key not in _READ}
    new |= {key: usual for key, usual in _BETAS.items() if new.get(key) == 0}
    if _ORIGINAL not in new and longest not in (None, _ASSUMED_LENGTH):
        new[_ORIGINAL] = longest
    if "factor" not in new and longest:
        new["factor"] = longest / new.get(_ORIGINAL, _ASSUMED_LENGTH)
    factor = new.get("factor")
    if not isinstance(factor, int | float) or factor <= 1:
        return new
    # mlx-lm scales by growth(mscale) / growth(mscale_all_dim), and models use the latter again.
    wanted, divisor = _attention_factor(new), _growth(factor, new.get("mscale_all_dim", 0))
    if not math.isclose(wanted, _growth(factor, new.get("mscale", 1)) / divisor):
        new["mscale"] = (wanted * divisor - 1) / (0.1 * math.log(factor))
        new["attention_factor"] = wanted
    return new


def is_lost(settings: object) -> bool:
    """Whether they ask for something that no key of mlx-lm can say."""
    if not isinstance(settings, dict):
        return False
    if not _is_yarn(settings):
        return any(map(is_lost, settings.values()))  # They may be given by type of layer.
    is_unscaled = settings.get("factor") in (0, 1) and settings.get("attention_factor") not in (
        None,
        1,
    )
    return is_unscaled or not settings.get("truncate", True)


def finish(rope: Any, settings: Settings, base: float) -> None:
    """Put that into the layer which mlx-lm has built."""
    rope.mscale = _attention_factor(settings)
    if settings.get("truncate", True):
        return
    mx = importlib.import_module("mlx.core")
    length = settings.get(_ORIGINAL, _ASSUMED_LENGTH)
    # The pairs of dimensions that turn so many times within the original length, not rounded.
    turns = (settings.get(key, usual) for key, usual in _BETAS.items())
    first, last = (rope.dims / 2 * math.log(length / math.tau / each, base) for each in turns)
    first, last = max(first, 0), min(last, rope.dims - 1)
    pairs = mx.arange(rope.dims // 2, dtype=mx.float32)
    slowed = mx.clip((pairs - first) / (last - first or 0.001), 0, 1)
    rope._freqs = base ** (2 * pairs / rope.dims) / (1 - slowed + slowed / settings["factor"])


def _is_yarn(settings: Settings) -> bool:
    return (settings.get("type") or settings.get("rope_type")) == "yarn"


def _growth(factor: float, mscale: float) -> float:
    return 1 + 0.1 * mscale * math.log(max(factor, 1))


def _attention_factor(settings: Settings) -> float:
    mscale, divisor = settings.get("mscale"), settings.get("mscale_all_dim")
    if settings.get("attention_factor") is not None:
        return float(settings["attention_factor"])
    if mscale and divisor:
        return _growth(settings["factor"], mscale) / _growth(settings["factor"], divisor)
    return _growth(settings["factor"], 1)
