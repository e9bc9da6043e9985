"""Going on from a llama4 cache that has dropped tokens equals a cold run."""

from collections.abc import Iterator
from random import Random
from typing import Any
from unittest.mock import patch

from mlx_lm.models.cache import ChunkedKVCache

from stopgap_scenarios.generated import window_speculation
from stopgap_scenarios.generated._trials import cases, run_trial


def inputs(chance: Random) -> Iterator[dict[str, Any]]:
    for trial in ("trim", "fetch"):
        for case in cases(chance, trial, 24):
            if len(case["prompt"]) < 99:
                yield {"trial": trial, "arguments": case}
        for cut in (1, 3, 4, 5, 9, 12, 19):  # Around the starts of the chunks, which have 8 tokens.
            arguments = {"prompt": [*range(1, 20)], "length": 1, "cut": cut, "more": [41]}
            yield {"trial": trial, "arguments": arguments}
    for case in cases(chance, "speculation", 8):
        del case["spare"]
        yield {"trial": "speculation", "arguments": case | {"cached": chance.choice([0, 14, 20])}}


def observe(trial: str, arguments: dict[str, Any]) -> None:
    # A cache with no spare room keeps out the fault of chunked-cache-live-tokens.
    with patch.object(ChunkedKVCache, "step", 1):
        if trial == "speculation":
            window_speculation.observe("llama4", **arguments)
        else:
            run_trial("llama4", trial, arguments)
