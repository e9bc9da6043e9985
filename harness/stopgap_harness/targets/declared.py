"""What a source tree says of itself. It is read and never run: it may be a stranger's."""

import ast
import configparser
import posixpath
import re
import tomllib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from importlib.metadata import PathDistribution
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from packaging.requirements import InvalidRequirement, Requirement

from stopgap_harness.errors import NoAnswer

PACKAGING_FILES = ("pyproject.toml", "setup.py", "setup.cfg", "requirements.txt")

# From a file's path in the tree to its text, which is empty if there is no such file.
Read = Callable[[str], str]


def version_label(tree: Path) -> str | None:
    for file in sorted(tree.glob("mlx_lm/*version.py")):
        if found := re.search(r"__version__\s*=\s*[\"']([\w.+!-]+)", _text(file)):
            return found[1]
    return None


def listed(tree: Path, read: Read | None = None) -> Iterator[Requirement]:
    """Of any Python project, with their markers."""
    read = read or (lambda name: _text(tree / name))
    lines = _in_pyproject(read) or in_setup_py(read) or in_setup_cfg(read)
    return parsed(lines or _in_other_files(tree, read))


def parsed(lines: Iterable[str]) -> Iterator[Requirement]:
    for line in lines:
        with suppress(InvalidRequirement):
            yield Requirement(str(line).partition(" #")[0].strip())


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


def _in_pyproject(read: Read) -> list[str]:
    try:
        return [*map(str, tomllib.loads(read("pyproject.toml"))["project"]["dependencies"])]
    except (KeyError, TypeError, tomllib.TOMLDecodeError):
        return []


def in_setup_py(read: Read, keyword: str = "install_requires") -> list[str]:
    try:
        nodes = list(ast.walk(ast.parse(read("setup.py"))))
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

    def texts_in(node: ast.expr, seen: frozenset[str] = frozenset()) -> list[str]:
        match node:
            case ast.Name(id=name) if name in names and name not in seen:
                return texts_in(names[name], seen | {name})
            case ast.List(elts=parts) | ast.Tuple(elts=parts) | ast.Dict(values=parts):
                return [text for part in parts for text in texts_in(part, seen)]
            case ast.BinOp(left=left, right=right):
                return texts_in(left, seen) + texts_in(right, seen)
        return [text] if (text := text_of(node)) != "?" else []

    given = (node.value for node in nodes if isinstance(node, ast.keyword) and node.arg == keyword)
    return [text for value in given for text in texts_in(value)]


def in_setup_cfg(read: Read, extras: bool = False) -> list[str]:
    config = configparser.ConfigParser(interpolation=None)
    try:
        config.read_string(read("setup.cfg"), "setup.cfg")
    except configparser.Error as error:
        raise NoAnswer(" ".join(str(error).split())) from None
    if extras and config.has_section(section := "options.extras_require"):
        return "\n".join(config[section].values()).splitlines()
    return [] if extras else config.get("options", "install_requires", fallback="").splitlines()


def in_requirements(read: Read, file: str) -> list[str]:
    """pip's format, with the files that it includes, as lines that `packaging` can parse."""
    files, lines = [file], []
    for name in files:
        for line in read(name).replace("\r\n", "\n").replace("\\\n", " ").splitlines():
            line = re.split(r"(?:^|\s)#|\s--", line.strip())[0]  # A comment, or --hash.
            if included := re.fullmatch(r"(?:-r|--requirement)[\s=]*(\S+)\s*", line):
                path = posixpath.normpath(posixpath.join(posixpath.dirname(name), included[1]))
                files += [path] * (path not in files)
            elif url := re.match(r"(?:-e|--editable)?[\s=]*(git\+\S+)", line):
                lines.append(f"{_name_at(url[1])} @ {url[1]}")
            else:
                lines.append(line)
    return lines


def _name_at(url: str) -> str:
    parts = urlsplit(url)
    repository = posixpath.basename(parts.path.partition("@")[0]).removesuffix(".git")
    return parse_qs(parts.fragment).get("egg", [repository])[0]


def _in_other_files(tree: Path, read: Read) -> list[str]:
    for record in tree.glob("mlx_lm-*.dist-info"):
        return PathDistribution(record).requires or []
    own = in_requirements(read, "requirements.txt")
    return own or in_requirements(read, "mlx_lm/requirements.txt")


def _text(file: Path) -> str:
    return file.read_text("utf-8-sig", errors="replace") if file.is_file() else ""
