"""Any architecture with random weights. Standalone scripts quote this file, so it imports
nothing of ours."""

import copy
import importlib
import zlib
from typing import Any

import mlx.core as mx
import numpy as np
from mlx.utils import tree_flatten, tree_unflatten


def build(arch: str, config: dict[str, Any], seed: int = 0, blur: float = 0) -> Any:
    """The same float32 weights in every release. `blur` moves them away from the seed's."""
    module = importlib.import_module(f"mlx_lm.models.{arch}")
    model = module.Model(module.ModelArgs.from_dict(copy.deepcopy(config)))
    weights = []
    for name, old in tree_flatten(model.parameters()):
        chance = np.random.default_rng([seed, zlib.crc32(name.encode())])
        if arch == "bitnet" and old.dtype == mx.uint8:  # Four weights of -1, 0 or 1 in each byte.
            packed = chance.integers(3, size=(*old.shape, 4)) @ [1, 4, 16, 64]
            weights.append((name, mx.array(packed, mx.uint8)))
        elif mx.issubdtype(old.dtype, mx.floating):
            draw = chance.standard_normal
            noise = (draw(old.shape) + blur * draw(old.shape)) / np.hypot(1, blur)
            new = 1 + noise / 10 if old.ndim < 2 else noise / np.sqrt(old.shape[-1])
            if name.endswith("A_log"):
                new = noise / 10 - 2  # A slow decay, so that a recurrent layer's state matters.
            weights.append((name, mx.array(new, mx.float32)))
    model.update(tree_unflatten(weights))
    model.eval()
    return model
