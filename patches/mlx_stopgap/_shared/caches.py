"""Looks inside a prompt cache."""

from typing import Any


def parts_of(cache: list[Any]) -> list[Any]:
    """Each layer's cache, or those that it is made of."""
    return [part for layer in cache for part in getattr(layer, "caches", [layer])]
