"""YaRN's keys as transformers defines them, in the terms that mlx-lm's YaRN understands."""

import importlib
import math
from typing import Any

Settings = dict[str, Any]

_ORIGINAL, _ASSUMED_LENGTH = "original_max_position_embeddings", 4096
_BETAS = {"beta_fast": 32, "beta_slow": 1}
# mlx-lm takes no null for these.
_READ = ("factor", "mscale", "mscale_all_dim", _ORIGINAL, *_BETAS)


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
    if _has_half_a_ratio(new):
        # transformers then scales by growth(1). Models use mscale_all_dim again, so that stays.
        wanted = _growth(new, 1) * _growth(new, new.get("mscale_all_dim", 0))
        if not math.isclose(wanted, _growth(new, new.get("mscale", 1))):
            new["mscale"] = (wanted - 1) / (_growth(new, 1) - 1)
    return new


def is_unrounded(settings: object) -> bool:
    """Whether they turn `truncate` off, which no key of mlx-lm can say."""
    if not isinstance(settings, dict):
        return False
    if not _is_yarn(settings):
        return any(map(is_unrounded, settings.values()))  # They may be given by type of layer.
    return not settings.get("truncate", True)


def unround(rope: Any, settings: Settings, base: float) -> None:
    """Put that into the layer which mlx-lm has built."""
    mx = importlib.import_module("mlx.core")
    length = settings.get(_ORIGINAL, _ASSUMED_LENGTH)
    # The pairs of dimensions that turn so many times within the original length, not rounded.
    turns = (settings.get(key, usual) for key, usual in _BETAS.items())
    first, last = (rope.dims / 2 * math.log(length / math.tau / each, base) for each in turns)
    first, last = max(first, 0), min(last, rope.dims - 1)
    pairs = mx.arange(rope.dims // 2, dtype=mx.float32)
    # No witness: as mlx-lm does, it does not divide by 0.
    slowed = mx.clip((pairs - first) / (last - first or 0.001), 0, 1)
    rope._freqs = base ** (2 * pairs / rope.dims) / (1 - slowed + slowed / settings["factor"])


def _is_yarn(settings: Settings) -> bool:
    return (settings.get("type") or settings.get("rope_type")) == "yarn"


def _has_half_a_ratio(settings: Settings) -> bool:
    """A 0 is mlx-lm's way to say "none", and published values of attention_factor were wrong."""
    given = [settings[key] for key in ("mscale", "mscale_all_dim") if key in settings]
    factor = settings.get("factor")
    is_scaled = isinstance(factor, int | float) and factor > 1
    return is_scaled and len(given) == 1 and all(given) and settings.get("attention_factor") is None


def _growth(settings: Settings, mscale: float) -> float:
    return 1 + 0.1 * mscale * math.log(settings["factor"])
