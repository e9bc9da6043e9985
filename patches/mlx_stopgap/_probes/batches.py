"""A real `BatchGenerator` for probes, over a table in a model's place."""

import importlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import mlx.core as mx
from mlx import nn
from mlx_lm.models.cache import ArraysCache, KVCache

# `import mlx_lm.generate` would give the function of that name.
generate: Any = importlib.import_module("mlx_lm.generate")


class CannotTell(Exception):
    pass


def control(condition: bool, what: str) -> None:
    if not condition:
        raise CannotTell(f"expected that {what}")


class Table(nn.Module):  # type: ignore[misc]
    """Stands where a model would. A successor that is listed twice is twice as likely."""

    def __init__(self, size: int, successors: Mapping[int, Sequence[int]]) -> None:
        super().__init__()
        rows = [successors.get(last, [0]) for last in range(max(successors) + 2)]
        self.logits = mx.log(
            mx.array([[row.count(t) + 1e-18 for t in range(size)] for row in rows])
        )
        self.layers = [nn.Identity()]
        self.new_cache: Callable[[], Any] = KVCache
        self.further_caches: Callable[[], list[Any]] = list  # Of layers that do nothing.
        self.on_input: Callable[[Any], None] = lambda inputs: None
        self.on_cache: Callable[[list[Any]], None] = lambda cache: None

    def make_cache(self) -> list[Any]:
        return [self.new_cache(), *self.further_caches()]

    def __call__(self, inputs: Any, cache: Any = None, **_: Any) -> Any:
        self.on_input(inputs)
        self.on_cache(cache)
        for idle in cache[1:]:
            idle[0] = inputs[:, -1:]
        if isinstance(cache[0], ArraysCache):
            cache[0][0] = inputs[:, -1:]
        else:
            nothing = mx.zeros((inputs.shape[0], 1, inputs.shape[1], 1))
            cache[0].update_and_fetch(nothing, nothing)
        return self.logits[mx.minimum(inputs, len(self.logits) - 1)]


class Batch:
    """A real `BatchGenerator`."""

    def __init__(self, generator: Any) -> None:
        self._generator = generator
        self._live: set[int] = set()
        self._responses: list[Any] = []

    def insert(self, prompt: list[int], length: int, **options: Any) -> int:
        rows = {name: [value] for name, value in options.items()}
        (uid,) = self._generator.insert([list(prompt)], max_tokens=[length], **rows)
        self._live.add(uid)
        return int(uid)

    def insert_segments(self, segments: list[list[int]]) -> None:
        self._live.update(self._generator.insert_segments([segments], [1]))

    def cancel(self, uid: int) -> None:
        self._generator.remove([uid])
        self._live.remove(uid)

    def step(self) -> None:
        responses = self._generator.next()
        for response in responses[1] if isinstance(responses, tuple) else responses:
            self._responses.append(response)
            if response.finish_reason:
                self._live.remove(response.uid)

    def finish(self) -> list[Any]:
        """Return the responses since the last call."""
        for _ in range(20):
            if not self._live:
                responses, self._responses = self._responses, []
                return responses
            self.step()
        raise CannotTell("a request does not end")

    def run(self, length: int, **options: Any) -> list[int]:
        uid = self.insert([1], length, **options)
        return [response.token for response in self.finish() if response.uid == uid]


def counting_batch(**options: Any) -> AbstractContextManager[Batch]:
    """After each token comes the next."""
    return batch_on(Table(8, {n: [n + 1] for n in range(7)}), **options)


@contextmanager
def batch_on(model: Any, **options: Any) -> Iterator[Batch]:
    generator = generate.BatchGenerator(model, **options)
    try:
        yield Batch(generator)
    finally:
        generator.close()  # On Metal, this puts the wired memory limit back.
