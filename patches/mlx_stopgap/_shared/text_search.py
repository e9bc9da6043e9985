"""Finds strings in text that arrives in pieces."""

from collections.abc import Iterable

_LONE_SURROGATES = 0xD800


class Needles:
    def __init__(self, needles: Iterable[str | None]) -> None:
        self._needles = [needle for needle in needles if needle]
        self._first_characters = frozenset(needle[0] for needle in self._needles)
        self._longest = max(map(len, self._needles), default=0)

    def masked(self, text: str) -> str:
        """The text at the same length, with each needle in characters that no text has."""
        for number, needle in enumerate(self._needles):
            text = text.replace(needle, chr(_LONE_SURROGATES + number) * len(needle))
        return text

    def cannot_start_in(self, text: str) -> bool:
        return self._first_characters.isdisjoint(text)

    def first_in(self, text: str) -> tuple[int, int] | None:
        """The span of the needle that ends first, and of those the longest.

        The one that starts first would depend on how much text has arrived.
        """
        spans = [(at, at + len(each)) for each in self._needles if (at := text.find(each)) >= 0]
        return min(spans, key=lambda span: span[::-1], default=None)

    def settled_length(self, text: str) -> int:
        """How much of the text can be no part of a needle, whatever follows."""
        for at in range(max(len(text) - self._longest, 0), len(text)):
            if text[at] in self._first_characters:
                tail = text[at:]
                if any(needle.startswith(tail) for needle in self._needles):
                    return at
        return len(text)
