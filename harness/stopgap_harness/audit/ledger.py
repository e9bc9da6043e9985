"""What has been found in one file: its uses of mlx-lm, and what could not be followed."""

import ast
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from stopgap_harness.audit.api import is_mlx_lm
from stopgap_harness.audit.values import (
    Ref,
    Use,
    UseKind,
    Values,
    is_class_name,
    is_computed,
    texts_in,
    upstream_in,
)

Node = ast.stmt | ast.expr | ast.alias


class Access(NamedTuple):
    """An attribute of an object, by a dot or by `getattr` and its like."""

    node: ast.expr
    name: str
    classes: tuple[str, ...]  # mlx-lm's, that the object may be of. Empty if that is not known.


@dataclass
class Ledger:
    uses: list[Use] = field(default_factory=list)
    doubts: set[tuple[int, str]] = field(default_factory=set)
    # Strings that name something of mlx-lm, and those of them that are accounted for.
    mentions: set[tuple[int, str]] = field(default_factory=set)
    explained: set[str] = field(default_factory=set)
    accesses: list[Access] = field(default_factory=list)
    guards: int = 0  # How many enclose what is being read.

    def note(
        self, node: Node, kind: UseKind, refs: Iterable[Ref], is_optional: bool = False, **how: Any
    ) -> None:
        self.uses += [
            Use(node.lineno, kind, ref, is_optional, is_guarded=self.guards > 0, **how)
            for ref in refs
            if is_mlx_lm(ref.dotted)
        ]

    def note_access(self, node: ast.expr, name: str, owners: list[Ref]) -> None:
        classes = sorted({r.dotted for r in owners if r.is_instance and name not in r.hidden})
        # What one of mlx-lm's objects keeps in an attribute is of unknown type too.
        if classes or all(ref.via_instance for ref in owners):
            self.accesses.append(Access(node, name, tuple(classes)))

    def note_modules(self, node: Node, kind: UseKind, names: Values) -> Values:
        """Return the modules that these strings name."""
        modules = frozenset(Ref(name, is_module=True) for name in texts_in(names))
        for module in filter(is_computed, upstream_in(modules)):
            self.explained.add(module.dotted)
            self.doubts.add((node.lineno, f"{kind} of {module.dotted}, a computed name"))
        known = frozenset(module for module in modules if not is_computed(module))
        self.note(node, kind, known)
        return known

    def note_escape(self, node: Node, values: Values, classes_too: bool = False) -> None:
        for ref in upstream_in(values):
            if ref.is_module or (classes_too and is_class_name(ref) and not ref.is_instance):
                why = f"{ref.dotted} is handed on, and may be used out of sight"
                self.doubts.add((node.lineno, why))

    def unresolved(self) -> list[tuple[int, str]]:
        used = {use.ref.dotted for use in self.uses} | self.explained
        strings = {(at, f"{t!r} is named in a string") for at, t in self.mentions if t not in used}
        return sorted(self.doubts | strings)
