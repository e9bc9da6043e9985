"""Reads a whole project, and says which of its uses of mlx-lm have changed."""

import ast
import difflib
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from stopgap_harness.audit.api import Api, Function, is_mlx_lm
from stopgap_harness.audit.changes import Change, change_between
from stopgap_harness.audit.reader import Reader
from stopgap_harness.audit.values import NOTHING, Ref, Unresolved, Use, UseKind, Values
from stopgap_harness.system import python_files as files

_IMPORT = re.compile(r"(?:from [\w.]+ +)?import [^(\n]*(?:\([^)]*)?")
_KINDS = ["patch", "inject", "subclass", "import", "attribute"]


@dataclass(frozen=True)
class ChangedUse:
    file: str
    line: int
    symbol: str
    use: UseKind
    change: Change
    diff: str | None = None

    @property
    def rank(self) -> int:
        """0: it is gone. 1: what is patched or overridden has changed. 2: anything else."""
        return 0 if self.change == "removed" else 1 if self.use in _KINDS[:3] else 2


@dataclass
class Audit:
    files: int = 0
    findings: list[ChangedUse] = field(default_factory=list)
    unresolved: list[Unresolved] = field(default_factory=list)
    unparsed: list[Unresolved] = field(default_factory=list)


def audit(top: Path, old: Api, new: Api, with_diffs: bool) -> Audit:
    result = Audit()
    project = _Project(top, old, result)
    judge = cache(lambda ref: _judge(ref, old, new))
    for file, reader in project.read():
        name = project.name_of(file)
        result.unresolved += [Unresolved(name, *each) for each in reader.found.unresolved()]
        for use in _strongest([each for each in reader.found.uses if _is_real(each, old)]):
            change, is_known = judge(use.ref)
            if change and _counts(use, change):
                diff = _diff(use.ref, old, new) if with_diffs else None
                result.findings.append(
                    ChangedUse(name, use.line, use.ref.dotted, use.kind, change, diff)
                )
            elif not (is_known or use.is_optional or use.ref.via_instance or use.kind == "inject"):
                why = f"{use.ref.dotted} is in the source of neither target"
                result.unresolved.append(Unresolved(name, use.line, why))
    result.findings.sort(key=lambda each: (each.rank, each.file, each.line, each.symbol))
    return result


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


def _strongest(uses: list[Use]) -> Iterator[Use]:
    """For each name on a line, the use that matters most."""
    seen = set()
    for use in sorted(uses, key=lambda each: _KINDS.index(each.kind)):
        if (use.line, use.ref.dotted) not in seen:
            seen.add((use.line, use.ref.dotted))
            yield use


def _diff(ref: Ref, old: Api, new: Api) -> str:
    was, now = (api.source(api.find(ref.dotted, ref.is_module)) for api in (old, new))
    return "\n".join(difflib.unified_diff(was, now, "FROM", "TO", lineterm=""))


class _Project:
    """Every file is parsed. Only those that mlx-lm's names can reach are followed."""

    def __init__(self, top: Path, api: Api, result: Audit) -> None:
        self._top, self._api, self._result = top, api, result
        self._readers: dict[Path, Reader] = {}
        self._trees: dict[Path, ast.Module] = {}
        self._importers: defaultdict[str, list[tuple[Path, str]]] = defaultdict(list)
        self._exports: dict[str, dict[str, Values]] = {}
        self._by_last_name: defaultdict[str, set[str]] = defaultdict(set)

    def name_of(self, file: Path) -> str:
        return str(file.relative_to(self._top) if file != self._top else file.name)

    def read(self) -> list[tuple[Path, Reader]]:
        waiting = self._parse_all()
        while waiting:
            # By the last part of a module's name, the names of mlx-lm that it has newly taken in.
            gained: defaultdict[str, set[str]] = defaultdict(set)
            for file in waiting:
                module = files.module_name(file)
                before = self._exports.get(module, {})
                self._follow(file, module)
                gained[module.rpartition(".")[2]] |= self._exports[module].keys() - before.keys()
            waiting = sorted({*self._that_may_use(gained)})
        return sorted(self._readers.items())

    def _that_may_use(self, gained: dict[str, set[str]]) -> Iterator[Path]:
        for module, names in gained.items():
            for file, statement in self._importers[module] if names else ():
                words = set(re.findall(r"\w+|\*", statement))
                if words & {"*", *names}:
                    yield file
                elif module in re.findall(r"\w+", statement.partition("import")[2]):
                    source = file.read_bytes()  # It imports the module whole.
                    if any(f".{name}".encode() in source for name in names):
                        yield file

    def _parse_all(self) -> list[Path]:
        """Return the files that name mlx-lm."""
        naming: list[Path] = []
        unreadable: list[OSError] = []
        for file in files.python_files(self._top, unreadable):
            self._result.files += 1
            try:
                source = files.read(file)
                tree = files.parse(source)
            except (MemoryError, OSError, RecursionError, SyntaxError, ValueError) as error:
                self._give_up(file, error)
                continue
            if b"mlx_lm" in source:
                naming.append(file)
                self._trees[file] = tree
            for statement in set(_IMPORT.findall(source.decode(errors="replace"))):
                for word in set(re.findall(r"\w+", statement)):
                    self._importers[word].append((file, statement))
        for each in unreadable:
            self._give_up(Path(each.filename), each)
        return naming

    def _follow(self, file: Path, module: str) -> None:
        package = module if file.stem == "__init__" else module.rpartition(".")[0]
        reader = Reader(package, self._exported, self._public_names)
        try:
            is_kept = file in self._trees
            reader.read(self._trees.pop(file) if is_kept else files.parse(files.read(file)))
        except RecursionError as error:
            self._give_up(file, error)
        self._readers[file] = reader
        exports = self._exports.setdefault(module, {})
        self._by_last_name[module.rpartition(".")[2]].add(module)
        self._exports[module] = exports | {
            name: upstream
            for name, values in reader.globals.items()
            if (
                upstream := frozenset(
                    v for v in values if isinstance(v, Ref) and is_mlx_lm(v.dotted)
                )
            )
        }

    def _exported(self, dotted: str) -> Values:
        module, _, name = dotted.rpartition(".")
        return NOTHING if is_mlx_lm(module) else self._exports_of(module).get(name, NOTHING)

    def _exports_of(self, module: str) -> dict[str, Values]:
        """We know modules by their full paths, so an import matches the end of one."""
        fitting = [
            m
            for m in self._by_last_name[module.rpartition(".")[2]]
            if f".{m}".endswith(f".{module}")
        ]
        return {name: values for each in fitting for name, values in self._exports[each].items()}

    def _public_names(self, module: str) -> list[str]:
        if is_mlx_lm(module):
            return self._api.public_names(module)
        return list(self._exports_of(module))

    def _give_up(self, file: Path, error: BaseException) -> None:
        why = getattr(error, "msg", None) or getattr(error, "strerror", None) or str(error)
        entry = Unresolved(self.name_of(file), getattr(error, "lineno", None), why)
        self._result.unparsed.append(entry)
