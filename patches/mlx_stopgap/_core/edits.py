"""Changes to mlx-lm's classes and modules that can be taken back."""

from collections.abc import Callable

from .hooks import Function, Hook, replace_attribute

__all__ = ["INNERMOST", "OUTERMOST", "Edits", "Function"]

# Places for a wrapper that several patches share. It then runs once, whichever of them are on.
INNERMOST, OUTERMOST = float("-inf"), float("inf")


class Edits:
    """The changes made by one patch. `place` orders its wrappers among other patches'."""

    def __init__(self, place: float = 0) -> None:
        self._place = place
        self._undo_steps: list[Callable[[], None]] = []

    def set(self, owner: type, name: str, value: object) -> None:
        """Add or replace a class attribute."""
        self.on_undo(replace_attribute(owner, name, value))

    def wrap_method(
        self, owner: object, name: str, around: Function, place: float | None = None
    ) -> None:
        """Route calls of a method through `around(original, self, ...)`."""
        self._join(Hook.on_attribute(owner, name), around, place)

    def wrap_function(
        self, original: Function, around: Function, place: float | None = None
    ) -> None:
        """Route calls through `around(original, ...)`, in every module that imported it."""
        self._join(Hook.in_every_module(original), around, place)

    def on_undo(self, step: Callable[[], None]) -> None:
        self._undo_steps.append(step)

    def undo(self) -> None:
        while self._undo_steps:
            self._undo_steps.pop()()

    def _join(self, hook: Hook, around: Function, place: float | None) -> None:
        link = self._place if place is None else place, around
        hook.add(link)
        self.on_undo(lambda: hook.remove(link))
