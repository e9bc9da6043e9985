"""What a name in the audited code may stand for, and what the code does with it."""

from dataclasses import dataclass
from typing import Literal

UseKind = Literal["patch", "inject", "subclass", "import", "attribute"]


@dataclass(frozen=True)
class Ref:
    """A dotted name: mlx-lm's, the project's own, or one such as `sys.modules`."""

    dotted: str
    is_module: bool = False
    # An object of that class, which may have attributes that the class does not show.
    is_instance: bool = False
    via_instance: bool = False

    def child(self, name: str) -> "Ref":
        return Ref(f"{self.dotted}.{name}", via_instance=self.is_instance or self.via_instance)


# A name can stand for several things: in the branches of a `try`, or in turn in a loop.
Values = frozenset[Ref | str]
NOTHING: Values = frozenset()


@dataclass(frozen=True)
class Use:
    line: int
    kind: UseKind
    ref: Ref
    # An override, or a look with a default: no matter if mlx-lm never had the name.
    is_optional: bool = False
    # A call such as `.update()`, which is a patch only of a dict or a list.
    is_mutation: bool = False


@dataclass(frozen=True)
class Unresolved:
    file: str
    line: int | None
    why: str
