"""What a name in the audited code may stand for, and what the code does with it."""

import re
from dataclasses import dataclass, replace
from typing import Literal

from stopgap_harness.audit.api import is_mlx_lm

# The name under which a patch keeps what it has replaced.
KEEPS_AN_ORIGINAL = re.compile(r"(^|_)(orig|originals?|stock|saved|previous)(_|$)", re.IGNORECASE)

UseKind = Literal["patch", "inject", "subclass", "import", "attribute"]


@dataclass(frozen=True)
class Ref:
    """A dotted name: mlx-lm's, the project's own, or one such as `sys.modules`."""

    dotted: str
    is_module: bool = False
    # An object of that class, which may have attributes that the class does not show.
    is_instance: bool = False
    via_instance: bool = False
    hidden: frozenset[str] = frozenset()  # Names that a subclass of the project's defines itself.
    # Its index in each tuple or list that holds it, outermost first. None if that is not known.
    places: tuple[int | None, ...] = ()

    def child(self, name: str) -> "Ref":
        return Ref(f"{self.dotted}.{name}", via_instance=self.is_instance or self.via_instance)


# A name can stand for several things: in the branches of a `try`, or in turn in a loop.
Values = frozenset[Ref | str]
NOTHING: Values = frozenset()


@dataclass(frozen=True)
class Arguments:
    positional: int
    keywords: tuple[str, ...]
    is_open: bool  # With * or **, more may come.
    depths: tuple[float, ...]  # Of each, how many lists are written out around its values.


@dataclass(frozen=True)
class Use:
    line: int
    kind: UseKind
    ref: Ref
    # The code works even if mlx-lm lacks the name, as with an override or getattr's default.
    is_optional: bool = False
    # A call such as `.update()`, which is a patch only of a dict or a list.
    is_mutation: bool = False
    # Under a `try` that catches the failure, a `hasattr` or `TYPE_CHECKING`.
    is_guarded: bool = False
    arguments: Arguments | None = None  # If it is called.
    unpacked: int | None = None  # Into, or packed from, this many values.
    is_relied_on: bool = False  # Its value is taken apart or kept, so its shape matters.
    is_guessed: bool = False  # The type of the object is not known, and only the name matches.


@dataclass(frozen=True)
class Unresolved:
    file: str
    line: int | None
    why: str


def packed_at(place: int | None, values: Values) -> Values:
    return frozenset(
        replace(each, places=(place, *each.places)) if isinstance(each, Ref) else each
        for each in values
    )


def unpacked_at(place: int | None, values: Values) -> Values:
    """What a sequence may have at that index, or with None at any."""
    return frozenset(
        replace(each, places=each.places[1:]) if isinstance(each, Ref) else each
        for each in values
        if isinstance(each, str) or place is None or each.places[:1] in ((), (None,), (place,))
    )


def outermost(values: Values) -> Values:
    """Without what a list or a tuple only holds: to change the list leaves that alone."""
    return frozenset(each for each in values if isinstance(each, str) or not each.places)


def refs_in(values: Values) -> list[Ref]:
    return [each for each in values if isinstance(each, Ref)]


def upstream_in(values: Values) -> list[Ref]:
    return [ref for ref in refs_in(values) if is_mlx_lm(ref.dotted)]


def concerns_mlx_lm(values: Values) -> bool:
    is_named = any(map(is_mlx_lm, texts_in(values)))
    return is_named or any(not ref.is_instance for ref in upstream_in(values))


def is_computed(module: Ref) -> bool:
    return not all(map(str.isidentifier, module.dotted.split(".")))


def upstream_first(value: Ref | str) -> tuple[bool, str]:
    return not (isinstance(value, Ref) and is_mlx_lm(value.dotted)), str(value)


def texts_in(values: Values) -> list[str]:
    return sorted(each for each in values if isinstance(each, str))


def is_class_name(ref: Ref) -> bool:
    return ref.dotted.rpartition(".")[2].lstrip("_")[:1].isupper()


def instances_of(values: Values) -> Values:
    classes = [ref for ref in upstream_in(values) if ref.is_instance or is_class_name(ref)]
    return frozenset(Ref(ref.dotted, is_instance=True, hidden=ref.hidden) for ref in classes)
