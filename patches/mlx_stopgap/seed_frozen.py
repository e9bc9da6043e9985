"""Draw a sampler's random numbers outside `mx.compile`.

mlx-lm compiles its samplers with the random state of the thread that imported MLX. On these
releases of mlx each thread has its own, so on any other thread, the server's included, a compiled
sampler makes the same draw for ever.
"""

import importlib
import os
import threading
from typing import Any

from packaging.specifiers import SpecifierSet

from mlx_stopgap._edits import Edits, Function
from mlx_stopgap._patch import Patch

# MLX has one switch for the whole process. Other threads lose only speed while it is off.
_switch = threading.RLock()


def install(edits: Edits) -> None:
    mx = importlib.import_module("mlx.core")
    sample_utils = importlib.import_module("mlx_lm.sample_utils")

    def uncompiled(original: Function, /, *args: Any, **kwargs: Any) -> Any:
        with _switch:
            mx.disable_compile()
            try:
                return original(*args, **kwargs)
            finally:
                if "MLX_DISABLE_COMPILE" not in os.environ:
                    mx.enable_compile()

    edits.wrap_function(sample_utils.categorical_sampling, uncompiled)
    edits.wrap_function(sample_utils.apply_xtc, uncompiled)


PATCH = Patch(
    id="seed-frozen",
    symptom=(
        "Off the main thread, as in the server, sampling makes the same draw for ever, whatever "
        "the seed."
    ),
    package="mlx",
    affects=SpecifierSet(">=0.31.2,<0.32.1"),
    upstream_status="fixed",
    upstream_links=(
        "https://github.com/ml-explore/mlx-lm/issues/1245",
        "https://github.com/ml-explore/mlx/issues/4234",
    ),
    scenarios=("seed-frozen", "seed-frozen-thread", "seed-frozen-xtc-coin"),
    install=install,
)
