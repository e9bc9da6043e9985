"""Takes the last tokens out of a cache that overwrites old ones, and so cannot be trimmed.

It notes the cache's state before each update. To trim, it goes back to that state and repeats
the part of the update that stays. No forward pass is needed, and nothing of the cache's layout.
"""

import copy
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple


class _Update(NamedTuple):
    before: dict[str, Any]
    keys: Any
    values: Any

    @property
    def length(self) -> int:
        return int(self.keys.shape[2])


class Journal:
    """Of one cache, which it can trim by up to `depth` tokens."""

    def __init__(self, cache: Any, depth: int) -> None:
        self.cache = cache
        self.has_rescued = False  # Whether it has trimmed where the cache alone could not.
        self._depth = depth
        self._update = cache.update_and_fetch
        self._fields = list(vars(cache))
        self._updates: deque[_Update] = deque()

    def update_and_fetch(self, keys: Any, values: Any) -> Any:
        # A copy of an MLX array shares its memory until one of the two is written to.
        before = {name: copy.copy(getattr(self.cache, name)) for name in self._fields}
        self._updates.append(_Update(before, copy.copy(keys), copy.copy(values)))
        while sum(each.length for each in self._updates) - self._updates[0].length >= self._depth:
            self._updates.popleft()
        return self._update(keys, values)

    def is_trimmable(self) -> bool:
        return True

    def trim(self, count: int) -> int:
        if count > 0 and not type(self.cache).is_trimmable(self.cache):
            self.has_rescued = True
        left = count
        while left > 0 and self._updates:
            update = self._updates.pop()
            vars(self.cache).update(update.before)
            if (kept := update.length - left) > 0:
                self._update(update.keys[:, :, :kept], update.values[:, :, :kept])
            left = max(0, -kept)
        self._updates.clear()
        return count - left


@contextmanager
def attached(journals: Sequence[Journal]) -> Iterator[None]:
    """Route these caches' methods through their journals. Other caches are not touched."""
    names = ("update_and_fetch", "is_trimmable", "trim")
    for journal in journals:
        vars(journal.cache).update({name: getattr(journal, name) for name in names})
    try:
        yield
    finally:
        for journal in journals:
            for name in names:
                vars(journal.cache).pop(name, None)
