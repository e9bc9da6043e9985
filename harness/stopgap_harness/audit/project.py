"""Reads a whole project, following mlx-lm's names from file to file."""

import ast
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path

from stopgap_harness.audit.api import Api, is_mlx_lm
from stopgap_harness.audit.reader import Reader
from stopgap_harness.audit.values import NOTHING, Ref, Unresolved, Values
from stopgap_harness.limits import PastLimit
from stopgap_harness.system import python_files as files

_IMPORT = re.compile(r"(?:from [\w.]+ +)?import [^(\n]*(?:\([^)]*)?")


class Project:
    """Every file is parsed. Only those that mlx-lm's names can reach are followed."""

    def __init__(self, top: Path, api: Api) -> None:
        self._top, self._api = top, api
        self.files, self.unparsed = 0, list[Unresolved]()
        self.outside: list[Path] = []  # Links that lead out of the project.
        self._sources: dict[Path, bytes] = {}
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

    def read_those_with(self, attributes: Collection[str]) -> list[tuple[Path, Reader]]:
        """After `read`: also the files that use one of these names, whatever they import."""
        pattern = re.compile(rb"""[."'](?:%b)\b""" % "|".join(attributes).encode())
        for file, source in self._sources.items() if attributes else ():
            if file not in self._readers and pattern.search(source):
                self._follow(file, files.module_name(file))
        return sorted(self._readers.items())

    def reads(self, attribute: str) -> bool:
        """Whether any file may do more with an attribute of this name than to set it."""
        name = attribute.encode()
        pattern = re.compile(rb"""\.%b\b(?!\s*=[^=])|["']%b["']""" % (name, name))
        return any(name in each and pattern.search(each) for each in self._sources.values())

    def _that_may_use(self, gained: dict[str, set[str]]) -> Iterator[Path]:
        for module, names in gained.items():
            for file, statement in self._importers[module] if names else ():
                words = set(re.findall(r"\w+|\*", statement))
                if words & {"*", *names}:
                    yield file
                elif module in re.findall(r"\w+", statement.partition("import")[2]):
                    source = self._sources[file]  # It imports the module whole.
                    if any(f".{name}".encode() in source for name in names):
                        yield file

    def _parse_all(self) -> list[Path]:
        """Return the files that name mlx-lm."""
        naming: list[Path] = []
        unreadable: list[OSError] = []
        for file in files.python_files(self._top, unreadable, self.outside):
            self.files += 1
            try:
                source = files.read(file)
                tree = files.parse(source)
            except PastLimit as error:
                if file == self._top:
                    raise
                self._give_up(file, error)  # One generated file must not stop a project's audit.
                continue
            except (MemoryError, OSError, RecursionError, SyntaxError, ValueError) as error:
                self._give_up(file, error)
                continue
            self._sources[file] = source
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
            reader.read(self._trees.pop(file) if is_kept else files.parse(self._sources[file]))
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
        self.unparsed.append(entry)
