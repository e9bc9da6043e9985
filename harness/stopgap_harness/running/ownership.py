"""Tells what we put in the cache from what a user did: STOPGAP_CACHE_DIR can be any folder.

A name is never enough, so each kind is known by its content too. What is in doubt stays.
"""

import re
from collections.abc import Callable
from pathlib import Path

from stopgap_harness.targets.declared import PACKAGING_FILES

_RELEASE = r"\d[\w.+!]*"
_DRAFT = r"\.[0-9a-f]{16}\.draft"
_HALF_REMOVED = r"\.gone-\d+"
_OF_FINDER = ".DS_Store"


def is_ours(kind: str, path: Path) -> bool:
    if path.is_symlink():
        return False
    if re.fullmatch(_HALF_REMOVED if path.is_dir() else _DRAFT, path.name):
        return True
    name, has_our_content = KINDS[kind]
    try:
        return bool(re.fullmatch(name, path.name)) and has_our_content(path)
    except OSError:
        return False


def is_empty_file(path: Path) -> bool:
    """As our locks and marks are."""
    return path.is_file() and not path.is_symlink() and path.stat().st_size == 0


def _is_environment(path: Path) -> bool:
    is_of_uv = (path / "pyvenv.cfg").exists() or (path / ".lock").exists()
    return is_of_uv and (is_empty_file(path / "ready") or is_empty_file(Path(f"{path}.lock")))


def _is_source(path: Path) -> bool:
    names = {each.name for each in path.iterdir()} - {_OF_FINDER}
    if re.fullmatch(_RELEASE, path.name) and len(path.name) < 40:
        record = f"mlx_lm-{path.name}.dist-info"
        return {record, ".lock"} <= names <= {record, ".lock", "mlx_lm", "bin"}
    if path.name.startswith(".draft-"):
        names -= {".lock", "bin", "export.zip", *(each.name for each in path.glob("mlx_lm-*"))}
    return names <= {"mlx_lm", *PACKAGING_FILES} and ("mlx_lm" in names or not names)


def _is_repository(path: Path) -> bool:
    return (path / "HEAD").read_bytes() == b"ref: refs/default\n"


def _holds_only(pattern: str) -> Callable[[Path], bool]:
    def check(path: Path) -> bool:
        files = [f for f in path.rglob("*") if not f.is_dir() and f.name != _OF_FINDER]
        return bool(files) and all(re.fullmatch(pattern, str(f.relative_to(path))) for f in files)

    return check


def _begins_with(start: bytes) -> Callable[[Path], bool]:
    def check(path: Path) -> bool:
        with path.open("rb") as file:
            return bool(re.match(start, file.read(100)))

    return check


_is_remembered = _begins_with(rb'\{"remembered": ')


def _holds_only_results(path: Path) -> bool:
    is_named_so = _holds_only(rf"[0-9a-f]{{32}}|{_DRAFT}")(path)
    return is_named_so and all(map(_is_remembered, path.glob("[!.]*")))


# By subfolder: the names that we give, and a check of the content.
KINDS: dict[str, tuple[str, Callable[[Path], bool]]] = {
    "envs": (rf"({_RELEASE}|companions|client|tools|hub)-[0-9a-f]{{12}}", _is_environment),
    "sources": (rf"{_RELEASE}|[0-9a-f]{{40}}|folder-[0-9a-f]{{16}}|\.draft-\w{{8}}", _is_source),
    "repos": ("[0-9a-f]{12}", _is_repository),
    "bytecode": (".+", _holds_only(r".+\.(cpython-|pypy)\d[^/]*\.pyc(\.\d+)?")),
    "kernels": (r"(linux|darwin)-\w+", _holds_only(rf"mlx/.+/(lib[^/]+\.so|{_DRAFT})")),
    "unfinished": ("[0-9a-f]{32}", _is_remembered),
    "results": (_RELEASE, _holds_only_results),
    "errors": (r"\d{8}T\d{6}\.\d{6}Z\.txt", _begins_with(rb"mlx-stopgap \S+, Python ")),
}
