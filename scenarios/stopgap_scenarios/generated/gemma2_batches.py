"""With gemma2, each request of a batch gets the reply that it gets alone."""

from collections.abc import Iterator
from random import Random
from typing import Any

from stopgap_scenarios.generated._trials import cases, run_trial


def inputs(chance: Random) -> Iterator[dict[str, Any]]:
    for key_heads in (1, 2, 4):  # Of 4 heads.
        for trial, count in (("churn", 8), ("turns", 4)):
            for case in cases(chance, trial, count):
                model = {"arch": "gemma2", "num_key_value_heads": key_heads}
                yield model | {"trial": trial, "arguments": case}


observe = run_trial
