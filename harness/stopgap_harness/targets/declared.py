"""What a source tree says of itself. It is read and never run: it may be a stranger's."""

import ast
import re
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from importlib.metadata import PathDistribution
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from stopgap_harness.errors import NoAnswer

PACKAGING_FILES = ("pyproject.toml", "setup.py", "requirements.txt")


def version_label(tree: Path) -> str | None:
    for file in sorted(tree.glob("mlx_lm/*version.py")):
        if found := re.search(r"__version__\s*=\s*[\"']([\w.+!-]+)", _text(file)):
            return found[1]
    return None


def listed(tree: Path) -> Iterator[Requirement]:
    """Of any Python project, with their markers."""
    for line in _from_pyproject(tree) or _from_setup(tree) or _from_other_files(tree):
        with suppress(InvalidRequirement):
            yield Requirement(line.partition(" #")[0])


def requirements(tree: Path) -> list[str]:
    """Those that apply here, and mlx's bounds in any case: mlx-lm states them for macOS only."""
    wanted = []
    for requirement in listed(tree):
        if requirement.url:
            raise NoAnswer(
                f"it requires {requirement.name} from a URL: test its interpreter instead"
            )
        marker, requirement.marker = requirement.marker, None
        is_mlx = requirement.name == "mlx" and not requirement.extras
        if marker is None or is_mlx or marker.evaluate({"extra": ""}):
            wanted.append(str(requirement))
    return wanted


def _from_pyproject(tree: Path) -> list[str]:
    try:
        return [*map(str, tomllib.loads(_text(tree / "pyproject.toml"))["project"]["dependencies"])]
    except (KeyError, TypeError, tomllib.TOMLDecodeError):
        return []


def _from_setup(tree: Path) -> list[str]:
    try:
        nodes = list(ast.walk(ast.parse(_text(tree / "setup.py"))))
    except SyntaxError:
        return []
    names = {ast.unparse(n.targets[0]): n.value for n in nodes if isinstance(n, ast.Assign)}

    def text_of(node: ast.expr) -> str:
        match node:
            case ast.Constant(value=str(text)):
                return text
            case ast.JoinedStr(values=parts):
                return "".join(map(text_of, parts))
            case ast.FormattedValue(value=ast.Name(id=name)):
                return text_of(each) if isinstance(each := names.get(name), ast.Constant) else "?"
        return "?"

    for node in nodes:
        if isinstance(node, ast.keyword) and node.arg == "install_requires":
            listed = names.get(ast.unparse(node.value), node.value)
            return [text_of(each) for each in getattr(listed, "elts", ())]
    return []


def _from_other_files(tree: Path) -> list[str]:
    for record in tree.glob("mlx_lm-*.dist-info"):
        return PathDistribution(record).requires or []
    return (
        _text(tree / "requirements.txt") or _text(tree / "mlx_lm/requirements.txt")
    ).splitlines()


def _text(file: Path) -> str:
    return file.read_text("utf-8-sig", errors="replace") if file.is_file() else ""
