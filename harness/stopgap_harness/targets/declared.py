"""What a source tree says of itself. It is read and never run: it may be a stranger's."""

import ast
import configparser
import re
import tomllib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.metadata import PathDistribution
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from stopgap_harness.errors import NoAnswer

PACKAGING_FILES = ("pyproject.toml", "setup.py", "setup.cfg", "requirements.txt")

# Every mlx-lm needs these, whether or not its tree says so in a way that we can read.
ALWAYS = ("mlx", "numpy", "transformers", "sentencepiece", "protobuf", "pyyaml", "jinja2")


@dataclass(frozen=True)
class SetupFile:
    """What a setup.py or a setup.cfg says."""

    requirements: dict[str, list[str]] = field(default_factory=dict)  # By extra, or under "".
    name: str = ""
    version: str = ""
    python: str = ""


def version_label(tree: Path) -> str | None:
    for file in sorted(tree.glob("mlx_lm/*version.py")):
        if found := re.search(r"__version__\s*=\s*[\"']([\w.+!-]+)", _text(file)):
            return found[1]
    return None


def listed(tree: Path) -> Iterator[Requirement]:
    """With their markers."""
    setups = in_setup_py(_text(tree / "setup.py")), in_setup_cfg(_text(tree / "setup.cfg"))
    in_setups = [line for each in setups for line in each.requirements.get("", [])]
    return parsed(_in_pyproject(tree) or in_setups or _in_other_files(tree))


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


def _in_pyproject(tree: Path) -> list[str]:
    try:
        return [*map(str, tomllib.loads(_text(tree / "pyproject.toml"))["project"]["dependencies"])]
    except (KeyError, TypeError, tomllib.TOMLDecodeError):
        return []


def in_setup_py(text: str) -> SetupFile:
    try:
        nodes = list(ast.walk(ast.parse(text)))
    except SyntaxError:
        return SetupFile()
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
            case ast.List(elts=parts) | ast.Tuple(elts=parts):
                return [text for part in parts for text in texts_in(part, seen)]
            case ast.BinOp(left=left, right=right):
                return texts_in(left, seen) + texts_in(right, seen)
        return [text] if (text := text_of(node)) != "?" else []

    calls = (n for n in nodes if isinstance(n, ast.Call) and ast.unparse(n.func).endswith("setup"))
    given = {keyword.arg: keyword.value for call in calls for keyword in call.keywords}
    extras = given.get("extras_require")
    extras = names.get(extras.id) if isinstance(extras, ast.Name) else extras
    pairs = zip(extras.keys, extras.values, strict=True) if isinstance(extras, ast.Dict) else ()
    found = {key: texts_in(value) for key, value in given.items()}
    return SetupFile(
        {"": found.get("install_requires", [])} | {text_of(k): texts_in(v) for k, v in pairs if k},
        *("".join(found.get(key, [])) for key in ("name", "version", "python_requires")),
    )


def in_setup_cfg(text: str) -> SetupFile:
    config = configparser.ConfigParser(interpolation=None)
    try:
        config.read_string(text, "setup.cfg")
    except configparser.Error as error:
        raise NoAnswer(" ".join(str(error).split())) from None
    lists = {"": config.get("options", "install_requires", fallback="")}
    if config.has_section(section := "options.extras_require"):
        lists |= config[section]
    return SetupFile(
        {extra: lines.splitlines() for extra, lines in lists.items()},
        config.get("metadata", "name", fallback=""),
        config.get("metadata", "version", fallback=""),
        config.get("options", "python_requires", fallback=""),
    )


def _in_other_files(tree: Path) -> list[str]:
    for record in tree.glob("mlx_lm-*.dist-info"):
        return PathDistribution(record).requires or []
    return (
        _text(tree / "requirements.txt") or _text(tree / "mlx_lm/requirements.txt")
    ).splitlines()


def _text(file: Path) -> str:
    return file.read_text("utf-8-sig", errors="replace") if file.is_file() else ""
