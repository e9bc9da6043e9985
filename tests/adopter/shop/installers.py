"""Patches that are installed by a call."""

import sys
import types

import accelerator  # noqa: F401 (only the tests' conftest provides it)
import mlx_lm
from mlx_lm import sample_utils

calls = []


def add_model():
    calls.append("add_model")
    sys.modules["mlx_lm.models.shop"] = types.ModuleType("mlx_lm.models.shop")
    return len(calls) == 1


def break_top_k():
    sample_utils.apply_top_k = lambda logprobs, top_k: logprobs


def only_on_old_releases():
    is_old = mlx_lm.__version__ < "0.32"
    if is_old:
        sample_utils.apply_min_p = lambda *_: "mended"
    return is_old
