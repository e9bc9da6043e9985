"""One wrapper for each function of mlx-lm, however many patches act on it.

So patches can come and go in any order, and the last to go puts mlx-lm's function back.
"""

import functools
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

Function = Callable[..., Any]
# A patch's place among the others, lowest nearest to mlx-lm, and its `around(original, ...)`.
Link = tuple[float, Function]

_ABSENT = object()
# Searching these would take most of apply()'s time.
_NEVER_IMPORT_MLX_LM = sys.stdlib_module_names | {
    "huggingface_hub",
    "numpy",
    "torch",
    "transformers",
}


class Hook:
    def __init__(self, original: Function, attach: Callable[[Function], Callable[[], None]]):
        """`attach` puts a wrapper in the original's place, and returns how to take it out."""
        self._original = self._chain = original
        self._attach = attach
        self._links: list[Link] = []

        @functools.wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            return self._chain(*args, **kwargs)

        vars(wrapper)["_hook"] = self
        self._wrapper = wrapper

    @classmethod
    def behind(cls, function: object) -> "Hook | None":
        hook = getattr(function, "_hook", None)
        # functools.wraps copies that attribute to a wrapper that is someone else's.
        return hook if isinstance(hook, cls) and hook._wrapper is function else None

    @classmethod
    def on_attribute(cls, owner: object, name: str) -> "Hook":
        attach = functools.partial(replace_attribute, owner, name)
        return cls.behind(vars(owner).get(name)) or cls(getattr(owner, name), attach)

    @classmethod
    def in_every_module(cls, function: Function) -> "Hook":
        def attach(wrapper: Function) -> Callable[[], None]:
            _rebind(function, wrapper)
            return lambda: _rebind(wrapper, function)

        return cls.behind(function) or cls(function, attach)

    def add(self, link: Link) -> None:
        if not self._links:
            self._detach = self._attach(self._wrapper)
        self._links.append(link)
        self._rebuild()

    def remove(self, link: Link) -> None:
        self._links.remove(link)
        self._rebuild()
        if not self._links:
            self._detach()

    def _rebuild(self) -> None:
        chain = self._original
        # A link that several patches have added runs once.
        for _, around in sorted(dict.fromkeys(self._links), key=lambda link: link[0]):
            chain = functools.partial(around, chain)
        self._chain = chain


def original_of(function: object) -> Any:
    """What a wrapper of ours stands for, also once it has been taken out."""
    return hook._original if (hook := Hook.behind(function)) else function


def replace_attribute(owner: object, name: str, value: object) -> Callable[[], None]:
    """Add or replace an attribute, and return how to take that back."""
    current = vars(owner).get(name, _ABSENT)
    hook = Hook.behind(current)
    # Other code may have put back a wrapper of ours that it had wrapped in turn.
    previous = hook._original if hook and current is value else current
    setattr(owner, name, value)

    def undo() -> None:
        if vars(owner).get(name) is not value:
            return  # Someone has patched over us, and their patch is theirs to remove.
        if previous is _ABSENT:
            delattr(owner, name)
        else:
            setattr(owner, name, previous)

    return undo


def _rebind(old: object, new: object) -> None:
    for module_name, module in list(sys.modules.items()):
        if module_name.partition(".")[0] in _NEVER_IMPORT_MLX_LM:
            continue
        if not issubclass(type(module), ModuleType):
            continue
        # Plain attribute access would make a lazy module load itself.
        namespace = object.__getattribute__(module, "__dict__")
        if id(old) in map(id, namespace.values()):  # Few modules have it, and this is quick.
            namespace.update({name: new for name, each in namespace.copy().items() if each is old})
