"""Says which of a project's uses of mlx-lm have changed, and how much that matters."""

import ast
import difflib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import islice
from pathlib import Path
from typing import get_args

from stopgap_harness.audit.api import Api, Function
from stopgap_harness.audit.changes import Change, change_between, changed_members
from stopgap_harness.audit.ledger import Ledger
from stopgap_harness.audit.project import Project
from stopgap_harness.audit.severity import Severity, severity_of, stops_fitting
from stopgap_harness.audit.values import Ref, Unresolved, Use, UseKind, is_class_name

_KINDS = ["patch", "inject", "subclass", "import", "attribute"]


@dataclass(frozen=True)
class ChangedUse:
    file: str
    line: int
    symbol: str
    use: UseKind
    change: Change
    diff: str | None = None
    severity: Severity = "review"
    why: str | None = None
    members: tuple[str, ...] = ()  # Of a class, those that are gone or have changed.

    @property
    def rank(self) -> int:
        return get_args(Severity).index(self.severity)


@dataclass
class Audit:
    files: int = 0
    findings: list[ChangedUse] = field(default_factory=list)
    unresolved: list[Unresolved] = field(default_factory=list)
    unparsed: list[Unresolved] = field(default_factory=list)


def audit(top: Path, old: Api, new: Api, with_diffs: bool) -> Audit:
    project = Project(top, old)
    readers = project.read()
    result = Audit(project.files, unparsed=project.unparsed)
    judge = cache(lambda ref: _judge(ref, old, new))
    details = cache(lambda ref: _details(ref, old, new, with_diffs))
    for file, reader in readers:
        name, found = project.name_of(file), []
        result.unresolved += [Unresolved(name, *each) for each in reader.found.unresolved()]
        for use in _uses_in(reader.found, old, new):
            change, is_known = judge(use.ref)
            if change and _counts(use, change):
                severity, why = severity_of(use, change, old, new)
                diff, members = details(use.ref)
                what = use.ref.dotted, use.kind, change, diff
                found.append(ChangedUse(name, use.line, *what, severity, why, members))
            elif not (is_known or use.is_optional or use.ref.via_instance or use.kind == "inject"):
                why = f"{use.ref.dotted} is in the source of neither target"
                result.unresolved.append(Unresolved(name, use.line, why))
        result.findings += _strongest(found)
    result.unresolved = list(dict.fromkeys(result.unresolved))
    result.findings.sort(key=lambda each: (each.rank, each.file, each.line, each.symbol))
    return result


def _uses_in(found: Ledger, old: Api, new: Api) -> Iterator[Use]:
    # What the file has set on an object is there, whatever upstream has done.
    stores = [use for use in found.uses if use.kind == "patch" and use.ref.via_instance]
    first_set = {use.ref.dotted: use.line for use in sorted(stores, key=lambda use: -use.line)}
    for use in (each for each in found.uses if _is_real(each, old)):
        is_own = first_set.get(use.ref.dotted, use.line) < use.line and not use.unpacked
        yield replace(use, is_optional=True) if is_own else use
    # An object of unknown type may be of any class that the file names.
    classes = sorted({use.ref.dotted for use in found.uses if is_class_name(use.ref)})
    owners = cache(lambda name: [each for each in classes if old.find(f"{each}.{name}")])
    for use in found.untyped:
        refs = (Ref(c, is_instance=True).child(use.ref.dotted) for c in owners(use.ref.dotted))
        guesses = (replace(use, ref=ref) for ref in refs)
        yield from islice((each for each in guesses if stops_fitting(each, old, new)), 1)


def _judge(ref: Ref, old: Api, new: Api) -> tuple[Change | None, bool]:
    """The change, and whether either target has the name."""
    was, now = (api.find(ref.dotted, ref.is_module) for api in (old, new))
    if was and now:
        return change_between(old, was, new, now), True
    return ("removed" if was else "added" if now else None), bool(was or now)


def _is_real(use: Use, old: Api) -> bool:
    """Some uses only look like patches, and mlx-lm's source tells which."""
    if use.kind != "patch" or not (use.is_mutation or use.ref.via_instance):
        return True
    node = getattr(old.find(use.ref.dotted), "node", None)
    return isinstance(node, ast.Assign | ast.AnnAssign if use.is_mutation else Function)


def _counts(use: Use, change: Change) -> bool:
    # What upstream has added matters only if the project's own version would now hide it.
    return change != "added" or use.kind in _KINDS[:3]


def _strongest(findings: list[ChangedUse]) -> Iterable[ChangedUse]:
    """For each name on a line, the use that matters most."""
    ordered = sorted(findings, key=lambda each: (each.rank, not each.why, _KINDS.index(each.use)))
    return {(each.line, each.symbol): each for each in reversed(ordered)}.values()


def _details(ref: Ref, old: Api, new: Api, with_diff: bool) -> tuple[str | None, tuple[str, ...]]:
    was, now = (api.find(ref.dotted, ref.is_module) for api in (old, new))
    members = changed_members(old, was, new, now) if was and now else ()
    if not with_diff:
        return None, members
    lines = difflib.unified_diff(old.source(was), new.source(now), "FROM", "TO", lineterm="")
    return "\n".join(lines), members
