"""With a recurrent model, prompts of unlike lengths in one batch get the replies they get alone."""

import importlib.util
from collections.abc import Iterator
from random import Random
from typing import Any

from stopgap_harness.wire.architectures import RECURRENT
from stopgap_scenarios.generated._trials import cases, run_trial

ARCHITECTURES = ["jamba", "qwen3_next", "granitemoehybrid", *RECURRENT]
# The other architectures have a recurrent layer first.
MODELS: list[dict[str, Any]] = [
    *({"arch": arch} for arch in ARCHITECTURES),
    {"arch": "jamba", "attn_layer_offset": 0},
]


def inputs(chance: Random) -> Iterator[dict[str, Any]]:
    for model in MODELS:
        if not importlib.util.find_spec(f"mlx_lm.models.{model['arch']}"):
            continue
        # They arrive together and have some length: these models have other faults besides.
        for step in (2048, 5, 3):
            short, middle, long = sorted(chance.sample(range(4, 14), 3))
            shapes = [[short, long], [long, short], [long, short, long], [short, middle, long]]
            prompts = [chance.choices(range(1, 64), k=size) for size in chance.choice(shapes)]
            requests = [{"prompt": each, "length": 2, "arrives": 0} for each in prompts]
            yield model | {"trial": "churn", "arguments": {"requests": requests, "step": step}}
        for case in cases(chance, "turns", 3)[1:]:
            case["prompts"] = [[*each, 61, 62, 63] for each in case["prompts"]]
            yield model | {"trial": "turns", "arguments": case}


observe = run_trial
