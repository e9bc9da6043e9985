"""One name in mlx-lm that a patch may set: an attribute, or a module."""

import copy
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

ABSENT: Any = object()


class State(NamedTuple):
    value: Any
    inside: Any = None  # What can be changed in place: a function's code, or a container's items.

    @classmethod
    def of(cls, value: Any) -> "State":
        if type(value) is FunctionType:  # One from mx.compile passes isinstance too.
            return cls(value, (value.__code__, value.__defaults__, value.__kwdefaults__))
        return cls(value, copy.copy(value) if isinstance(value, dict | list | set) else None)

    def differs_from(self, other: "State") -> bool:
        return self.value is not other.value or self.inside != other.inside


class Slot:
    def __init__(self, name: str) -> None:
        self.name = name
        self._owner_name, _, self._key = name.rpartition(".")

    def read(self) -> State | None:
        """None while the module that holds it is not imported."""
        if self.name in sys.modules:
            return State(sys.modules[self.name])
        owner = _imported(self._owner_name)
        return None if owner is None else State.of(vars(owner).get(self._key, ABSENT))

    def put_back(self, old: State, new: State) -> None:
        if type(old.value) is FunctionType:
            old.value.__code__, old.value.__defaults__, old.value.__kwdefaults__ = old.inside
        elif old.inside is not None:
            old.value.clear()
            (old.value.extend if isinstance(old.value, list) else old.value.update)(old.inside)
        if sys.modules.pop(self.name, None) and old.value is not ABSENT:
            sys.modules[self.name] = old.value
        owner = _imported(self._owner_name)
        places = [] if owner is None else [(owner, self._key)]
        if callable(new.value):  # Patches put a function into each module that imported it.
            places += _aliases_of(new.value)
        for holder, key in places:
            if old.value is not ABSENT:
                setattr(holder, key, old.value)
            elif key in vars(holder):
                delattr(holder, key)


def code_of(value: Any) -> Iterator[CodeType]:
    """The functions that run when this is used."""
    if isinstance(value, FunctionType):
        yield value.__code__
    elif isinstance(value, type | ModuleType):
        home = value.__name__ if isinstance(value, ModuleType) else value.__module__
        for member in vars(value).values():
            if getattr(member, "__module__", home) == home and not isinstance(member, ModuleType):
                yield from code_of(member) if member is not value else ()
    else:
        for name in ("fget", "fset", "__func__", "func"):
            if isinstance(inner := getattr(value, name, None), FunctionType):
                yield inner.__code__


def _imported(dotted: str) -> Any:
    if not dotted or dotted in sys.modules:
        return sys.modules.get(dotted)
    outer, _, name = dotted.rpartition(".")
    # `mlx_lm.generate` is a function too, so a module is never looked for among attributes.
    inner = getattr(_imported(outer), "__dict__", {}).get(name)
    return inner if isinstance(inner, type) else None


def _aliases_of(value: object) -> list[tuple[object, str]]:
    modules = [each for name, each in list(sys.modules.items()) if name.startswith("mlx_lm.")]
    return [(m, key) for m in modules for key, each in list(vars(m).items()) if each is value]
