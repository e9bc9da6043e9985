import importlib

import mlx.core as mx
import pytest
from mlx_lm import sample_utils

from shop import installers


def test_the_model_loads():
    assert installers.add_model() is True
    importlib.import_module("mlx_lm.models.shop")


def test_top_k_without_calling_the_installer():
    assert sample_utils.apply_top_k(mx.array([[-1.0, -2.0]]), 1).min() == -mx.inf


def test_skips_if_there_is_nothing_to_patch():
    if not installers.only_on_old_releases():
        pytest.skip("nothing to patch")
    assert sample_utils.apply_min_p.__name__ == "<lambda>"
