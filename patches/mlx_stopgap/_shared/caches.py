"""Looks inside a prompt cache."""

from typing import Any


def parts_of(cache: list[Any]) -> list[Any]:
    """Each layer's cache, or those that it is made of."""
    parts = (layer.caches if hasattr(layer, "caches") else [layer] for layer in cache)
    return [part for each in parts for part in each]
