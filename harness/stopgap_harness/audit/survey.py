"""Says which of a project's uses of mlx-lm have changed, and how much that matters."""

import difflib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import get_args

from stopgap_harness.audit.api import Api
from stopgap_harness.audit.changes import Change, change_between, changed_members
from stopgap_harness.audit.dead_patches import is_dead
from stopgap_harness.audit.objects import Objects
from stopgap_harness.audit.project import Project
from stopgap_harness.audit.reader import Reader
from stopgap_harness.audit.severity import (
    Severity,
    is_plain_method,
    is_reshaped,
    severity_of,
    stops_fitting,
)
from stopgap_harness.audit.values import Ref, Unresolved, Use, UseKind
from stopgap_harness.system.text import short_digest
from stopgap_harness.wire.sources import is_test_file

_KINDS = ["patch", "inject", "subclass", "import", "attribute"]
_OUTSIDE = "it links to a place outside the project, and was not followed"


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
    is_guessed: bool = False  # The object's type is not known, and only the name matches.
    digest: str = ""  # Changes with upstream's new code, and with what we say of this use.
    id: str = ""  # What a project lists under `accept`.
    gone_with: str | None = None  # The module or class around it, if that is gone too.
    new_parameters: tuple[str, ...] = ()
    origin: str = ""  # `gone_with` or `symbol`, named by the module that defines it.

    @property
    def is_a_caught_import(self) -> bool:
        return (self.use, self.change, self.severity) == ("import", "removed", "review")

    @property
    def rank(self) -> int:
        return get_args(Severity).index(self.severity)


@dataclass
class Audit:
    files: int = 0
    findings: list[ChangedUse] = field(default_factory=list)
    unresolved: list[Unresolved] = field(default_factory=list)
    unparsed: list[Unresolved] = field(default_factory=list)
    accepted: list[ChangedUse] = field(default_factory=list)
    stale: list[str] = field(default_factory=list)  # Entries of `accept` that match nothing.


def audit(top: Path, old: Api, new: Api, with_diffs: bool) -> Audit:
    project = Project(top, old)
    objects = Objects((reader for _, reader in project.read()), old, new)
    readers = project.read_those_with(objects.telling_names())
    result = Audit(project.files, unparsed=project.unparsed)
    result.unresolved += [Unresolved(project.name_of(e), None, _OUTSIDE) for e in project.outside]
    source = cache(lambda ref: new.source(new.find(ref.dotted, ref.is_module)))
    judge = cache(lambda ref: _judge(ref, old, new))
    details = cache(lambda ref: _details(ref, old, new, with_diffs))
    supplied = tuple(
        f"{use.ref.dotted}."
        for _, reader in readers
        for use in reader.found.uses
        if use.kind in ("patch", "inject")
    )
    # An import hook names the module that it supplies.
    supplied += tuple(f"{text}." for _, reader in readers for _, text in reader.found.mentions)
    for file, reader in readers:
        name, found = project.name_of(file), []
        result.unresolved += [Unresolved(name, *each) for each in reader.found.unresolved()]
        for use in [*_uses_in(reader, old), *objects.uses_in(reader, is_test_file(file))]:
            change, is_known = judge(use.ref)
            is_idle = use.kind == "patch" and not is_known and is_dead(use, reader, project, new)
            if is_idle or (not is_known and _must_fail(use, supplied)):
                change = "absent"
            elif not change and stops_fitting(use, old, new):  # In what it passes its call on to.
                change = "signature"
            if change and _counts(use, change):
                severity, why = severity_of(use, change, old, new)
                if change in ("body", "signature") and not why and is_test_file(file):
                    severity = "compatible"  # A test's stand-in hides no fix from a user.
                diff, members = details(use.ref)
                said = repr((change, severity, why, source(use.ref)))
                around = _outermost_gone(use.ref.dotted, new) if change == "removed" else None
                found.append(
                    ChangedUse(
                        name,
                        use.line,
                        use.ref.dotted,
                        use.kind,
                        change,
                        diff,
                        severity,
                        why,
                        members,
                        is_guessed=use.is_guessed,
                        digest=short_digest(said),
                        gone_with=around,
                        new_parameters=_new_parameters(use.ref, old, new),
                        origin=_origin(around or use.ref.dotted, old),
                    )
                )
            elif not (is_known or use.is_optional or use.ref.via_instance or use.kind == "inject"):
                why = f"{use.ref.dotted} is in the source of neither target"
                result.unresolved.append(Unresolved(name, use.line, why))
        result.findings += _strongest(found)
    result.unresolved = list(dict.fromkeys(result.unresolved))
    result.findings.sort(key=lambda each: (each.rank, each.file, each.line, each.symbol))
    return result


def _uses_in(reader: Reader, old: Api) -> Iterator[Use]:
    found = reader.found
    # What the file has set on an object is there, whatever upstream has done.
    stores = [use for use in found.uses if use.kind == "patch" and use.ref.via_instance]
    first_set = {use.ref.dotted: use.line for use in sorted(stores, key=lambda use: -use.line)}
    for use in (each for each in found.uses if _is_real(each, old)):
        is_own = first_set.get(use.ref.dotted, use.line) < use.line and not use.unpacked
        yield replace(use, is_optional=True) if is_own else use


def _must_fail(use: Use, supplied: tuple[str, ...]) -> bool:
    """An import of what mlx-lm lacks, with no fallback, unless the project puts it there."""
    is_bare = use.kind == "import" and not (use.is_guarded or use.is_optional)
    return is_bare and not f"{use.ref.dotted}.".startswith(supplied)


def _new_parameters(ref: Ref, old: Api, new: Api) -> tuple[str, ...]:
    def names(api: Api) -> list[str]:
        taken = getattr(getattr(api.find(ref.dotted, ref.is_module), "node", None), "args", None)
        return [each.arg for each in (*taken.args, *taken.kwonlyargs)] if taken else []

    before = names(old)
    return tuple(name for name in names(new) if before and name not in before)


def _origin(dotted: str, api: Api) -> str:
    parts = dotted.split(".")
    for count in range(2, len(parts) + 1):
        start = ".".join(parts[:count])
        if not api.file(start) and (found := api.find(start)) and found.node:
            name = getattr(found.node, "name", parts[count - 1])
            return ".".join([found.module, name, *parts[count:]])
    return dotted


def _outermost_gone(dotted: str, new: Api) -> str | None:
    parts = dotted.split(".")
    outer = (".".join(parts[:count]) for count in range(2, len(parts)))
    return next((each for each in outer if not (new.file(each) or new.find(each))), None)


def _judge(ref: Ref, old: Api, new: Api) -> tuple[Change | None, bool]:
    """The change, and whether either target has the name."""
    was, now = (api.find(ref.dotted, ref.is_module) for api in (old, new))
    if was and now:
        change = change_between(old, was, new, now)
        has_new_shape = not ref.is_module and is_reshaped(ref.dotted, old, new)
        return change or ("body" if has_new_shape else None), True
    return ("removed" if was else "added" if now else None), bool(was or now)


def _is_real(use: Use, old: Api) -> bool:
    """Some uses only look like patches, and mlx-lm's source tells which."""
    if use.kind != "patch" or not (use.is_mutation or use.ref.via_instance):
        return True
    was = old.find(use.ref.dotted)
    if use.is_mutation:
        return bool(was and was.is_mutable)
    return was is None or is_plain_method(was)


def _counts(use: Use, change: Change) -> bool:
    # What upstream has added matters only if the project's own version would now hide it.
    return change != "added" or use.kind in _KINDS[:3]


def _strongest(findings: list[ChangedUse]) -> Iterable[ChangedUse]:
    """For each name on a line, the use that matters most."""
    ordered = sorted(
        findings,
        key=lambda each: (each.rank, each.is_guessed, not each.why, _KINDS.index(each.use)),
    )
    return {(each.line, each.symbol): each for each in reversed(ordered)}.values()


def _details(ref: Ref, old: Api, new: Api, with_diff: bool) -> tuple[str | None, tuple[str, ...]]:
    was, now = (api.find(ref.dotted, ref.is_module) for api in (old, new))
    members = changed_members(old, was, new, now) if was and now else ()
    if not with_diff:
        return None, members
    lines = difflib.unified_diff(old.source(was), new.source(now), "FROM", "TO", lineterm="")
    return "\n".join(lines), members
