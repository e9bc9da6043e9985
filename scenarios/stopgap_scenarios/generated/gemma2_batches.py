"""With gemma2, each request of a batch gets the reply that it gets alone."""

from collections.abc import Iterator
from random import Random
from typing import Any

from stopgap_scenarios.generated._trials import cases, run_trial


def inputs(chance: Random) -> Iterator[dict[str, Any]]:
    for key_heads in (1, 2, 4):  # Of 4 heads.
        model = {"arch": "gemma2", "num_key_value_heads": key_heads}
        for case in cases(chance, "churn", 8):
            # They arrive together or after the prefill: 0.31.2 has another fault in between.
            requests = [
                {"prompt": each["prompt"], "length": 6, "arrives": chance.choice([0, 0, 4])}
                for each in case["requests"]
            ]
            yield model | {"trial": "churn", "arguments": {"requests": requests, "step": 2048}}
        for case in cases(chance, "turns", 4):
            yield model | {"trial": "turns", "arguments": case}


observe = run_trial
