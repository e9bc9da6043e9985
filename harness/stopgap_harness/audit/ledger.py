"""What has been found in one file: its uses of mlx-lm, and what could not be followed."""

import ast
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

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


@dataclass
class Ledger:
    uses: list[Use] = field(default_factory=list)
    doubts: set[tuple[int, str]] = field(default_factory=set)
    # Strings that name something of mlx-lm, and those of them that are accounted for.
    mentions: set[tuple[int, str]] = field(default_factory=set)
    explained: set[str] = field(default_factory=set)
    # Attributes of objects of unknown type that are unpacked, or are called with keywords.
    untyped: list[Use] = field(default_factory=list)
    guards: int = 0  # How many enclose what is being read.

    def note(
        self, node: Node, kind: UseKind, refs: Iterable[Ref], is_optional: bool = False, **how: Any
    ) -> None:
        self.uses += [
            Use(node.lineno, kind, ref, is_optional, is_guarded=self.guards > 0, **how)
            for ref in refs
            if is_mlx_lm(ref.dotted)
        ]

    def note_untyped(self, node: ast.expr, **how: Any) -> None:
        if isinstance(node, ast.Attribute):
            self.untyped.append(Use(node.lineno, "attribute", Ref(node.attr), True, **how))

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
