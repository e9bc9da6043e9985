"""Which functions of mlx-lm a change touches. It is read from git, and none of its code runs."""

import ast
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from stopgap_harness.system.python_files import parse
from stopgap_harness.targets.git import Repository

_FILE = re.compile(r"a/(?P<path>\S+)\.py .*?^index (?P<blob>\w+)\.\.", re.DOTALL | re.MULTILINE)
# The first line and the number of lines on the old side, and the indent of the first new line.
_HUNK = re.compile(r"^@@ -(\d+)(?:,(\d+))? .*\n(?:\+ *\n)*(?:\+( *))?", re.MULTILINE)
_DEFINITIONS = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef


@dataclass
class Diffs:
    repository: Repository
    _definitions: dict[str, dict[str, ast.stmt]] = field(default_factory=dict)  # By blob.

    def touched(self, base: str, head: str, files: Collection[str] = ("mlx_lm",)) -> set[str]:
        """Dotted names. A method's class and module count as touched too."""
        names = set()
        diff = self.repository.changed_lines(base, head, [f":/{file}" for file in files])
        for part in re.split(r"^diff --git ", diff, flags=re.MULTILINE):
            if file := _FILE.match(part):
                module = file["path"].removesuffix("/__init__").replace("/", ".")
                hunks = _HUNK.findall(part)
                names.add(module)
                for name, node in self._definitions_in(file["blob"]).items():
                    if any(_overlaps(node, *hunk) for hunk in hunks):
                        names.add(f"{module}.{name}")
        return names

    def _definitions_in(self, blob: str) -> dict[str, ast.stmt]:
        if blob not in self._definitions:
            found: dict[str, ast.stmt] = {}
            with suppress(SyntaxError, ValueError):
                found = dict(_named(parse(self.repository.blob(blob).encode()).body))
            self._definitions[blob] = found
        return self._definitions[blob]


def files_of(names: Collection[str]) -> set[str]:
    """The files that these dotted names could be in."""
    parts = [name.split(".") for name in names]
    return {f"{'/'.join(each[:n])}.py" for each in parts for n in range(2, len(each) + 1)}


def _named(body: list[ast.stmt], prefix: str = "") -> Iterator[tuple[str, ast.stmt]]:
    for node in body:
        if isinstance(node, _DEFINITIONS):
            yield prefix + node.name, node
        elif isinstance(node, ast.Assign):
            yield prefix + ast.unparse(node.targets[0]), node
        if isinstance(node, ast.ClassDef):
            yield from _named(node.body, f"{prefix}{node.name}.")


def _overlaps(node: ast.stmt, start: str, count: str, indent: str) -> bool:
    first = min(each.lineno for each in [node, *getattr(node, "decorator_list", ())])
    last, line = node.end_lineno or first, int(start)
    if count != "0":
        return line <= last and line + int(count or 1) > first
    # New lines come after `line`. After the last one, their indent says whether they are inside.
    return first <= line < last or (line == last and len(indent) > node.col_offset)
