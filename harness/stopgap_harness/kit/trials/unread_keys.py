"""The keys of a real configuration that transformers' model reads, and mlx-lm's does not.

transformers' models need torch, so both libraries' files are read as text.
"""

import importlib
import inspect
import re
import sys
from pathlib import Path
from typing import Any

from stopgap_harness.kit.greedy import decode, difference
from stopgap_harness.kit.models.configs import Config
from stopgap_harness.kit.models.folders import loaded
from stopgap_harness.kit.models.weights import build
from stopgap_harness.kit.trials.spellings import changed, text_of

# These bear on training, on other inputs than text, or on what a call returns.
_NOT_OF_THE_TEXT = re.compile(
    r".*(dropout|pdrop|_token_ids?|_token_index|_loss_coef|jitter_noise|_config|dtype).*"
    r"|(initializer|output|vision|image|video|audio|mm)_.*|use_cache|return_dict|model_type"
)


def unread_keys(arch: str, real: Config, small: Config) -> list[str]:
    """`small` is the real configuration, shrunk. A key that is null or false asks for nothing."""
    model, text = build(arch, small), text_of(real)
    theirs = _source_in_transformers(text.get("model_type") or real["model_type"])
    homes = {sys.modules[type(layer).__module__] for layer in model.modules()}
    ours = "".join(inspect.getsource(each) for each in homes if "mlx_lm" in each.__name__)

    def is_unread(key: str) -> bool:
        if key in ("rope_parameters", "rope_scaling"):
            return "config.rope_parameters" in theirs and not _tells(key, small, text[key], model)
        is_theirs = re.search(rf"""config(\.|, ["']){key}\b""", theirs)
        # mlx-lm needs no limit on positions.
        is_ours = re.search(rf"""[."']{key}\b""", ours) or key == "max_position_embeddings"
        return bool(is_theirs and not is_ours)

    asking = [
        key for key, value in text.items() if key.isidentifier() and value not in (None, False)
    ]
    return [key for key in asking if not _NOT_OF_THE_TEXT.fullmatch(key) and is_unread(key)]


def _source_in_transformers(model_type: str) -> str:
    transformers = importlib.import_module("transformers")

    if model_type not in transformers.CONFIG_MAPPING:
        return ""
    folder = Path(inspect.getfile(transformers.CONFIG_MAPPING[model_type])).parent
    return "".join(file.read_text("utf-8") for file in folder.glob("modeling_*.py"))


def _tells(key: str, small: Config, real: Any, model: Any) -> bool:
    """Whether other numbers in these settings change the model. A patch may be what reads them."""

    def moved(name: str, value: Any) -> Any:
        if isinstance(value, dict):
            return {inner: moved(inner, each) for inner, each in value.items()}
        if isinstance(value, list) and name.endswith("_factor"):
            return [each * 8 for each in value]
        is_moved = name in ("rope_theta", "factor", "alpha") and isinstance(value, int | float)
        return (7.0 if name == "rope_theta" else value * 64) if is_moved else value

    settings = text_of(small).get(key, real)
    if (other := moved(key, settings)) == settings:
        return True
    configs = small, changed(small, {key: other})
    one, two = (decode(loaded(each, model), list(range(1, 61)), 1) for each in configs)
    return bool(difference(one, two, tolerance=0))
