"""However long a batch decodes, the lazy graph behind its caches stays bounded."""

import io
from collections.abc import Iterator
from random import Random
from typing import Any

import mlx.core as mx

from stopgap_harness.kit import control, expect
from stopgap_harness.kit.greedy import tokens_of
from stopgap_harness.kit.greedy_batches import decode_together
from stopgap_scenarios.generated._trials import model_of

# Each has layers whose padding, lengths or offset it never reads.
MODELS: dict[str, dict[str, Any]] = {
    "qwen3_next": {"num_hidden_layers": 4},
    "lfm2": {"num_hidden_layers": 3, "layer_types": ("conv", "conv", "full_attention")},
    "falcon_h1": {},
    "smollm3": {},
}
# Long enough that a graph which is evaluated now and then has had its largest size.
STRETCH = 20


class Watched:
    """A model that notes, before each pass, the size of the graph behind its cache's arrays."""

    def __init__(self, model: Any) -> None:
        self._model, self.sizes = model, list[int]()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)

    def __call__(self, inputs: Any, cache: list[Any]) -> Any:
        parts = [part for layer in cache for part in getattr(layer, "caches", [layer])]
        arrays = [each for part in parts for each in vars(part).values()]
        counters = [each for each in arrays if isinstance(each, mx.array) and each.ndim < 2]
        mx.export_to_dot(graph := io.StringIO(), counters)
        self.sizes.append(graph.getvalue().count("->"))
        return self._model(inputs, cache=cache)


def inputs(chance: Random) -> Iterator[dict[str, Any]]:
    for arch in MODELS:
        short, long = sorted(chance.sample(range(2, 12), 2))
        for lengths in [*chance.sample([[short], [1, long], [long, long]], 2), [short, long]]:
            yield {"arch": arch, "lengths": lengths}


def observe(arch: str, lengths: list[int]) -> list[int]:
    model = Watched(model_of(arch, **MODELS[arch]))
    prompts = [[*range(1, 1 + length)] for length in lengths]
    replies = [reply for reply, _ in decode_together(model, prompts, 2 * STRETCH + 4)]
    control({*map(len, replies)} == {2 * STRETCH + 4}, "each request decodes to its end")
    early, late = max(model.sizes[:-STRETCH]), max(model.sizes[-STRETCH:])
    expect(max(late - early, 0), 0, f"edges that the graph gains in {STRETCH} more steps")
    return tokens_of(replies[0])
