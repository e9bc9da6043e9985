"""A project's Python files, and the names under which they import each other."""

import ast
import gc
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from stopgap_harness import limits
from stopgap_harness.system.newer_syntax import parse_again

Function = ast.FunctionDef | ast.AsyncFunctionDef

_NOT_THE_PROJECT = {"__pycache__", "node_modules", "site-packages"}
_ENVIRONMENT_MARKS = {"pyvenv.cfg", "conda-meta"}


def python_files(
    top: Path, unreadable: list[OSError], outside: list[Path] | None = None
) -> Iterator[Path]:
    """Each file once, however links lead to it. Hidden folders are left out, and so are
    environments and a copy of mlx-lm.

    Given `outside`, links that lead out of `top` are listed there, and not followed.
    """

    def is_followed(path: Path) -> bool:
        if outside is None or not path.is_symlink():
            return True
        if not (is_inside := Path(os.path.realpath(path)).is_relative_to(top.resolve())):
            outside.append(path)
        return is_inside

    if top.is_file():
        yield top
        return
    seen = set()
    for folder, folders, files in os.walk(top, onerror=unreadable.append, followlinks=True):
        is_environment = Path(folder) != top and _ENVIRONMENT_MARKS & {*folders, *files}
        is_upstreams = Path(folder).name == "mlx_lm" and {"models", "generate.py"} <= {
            *folders,
            *files,
        }
        if (
            is_environment
            or (is_upstreams and Path(folder) != top)
            or (real := os.path.realpath(folder)) in seen
        ):
            folders.clear()
            continue
        seen.add(real)
        kept = (name for name in folders if name[0] != "." and name not in _NOT_THE_PROJECT)
        kept = (name for name in kept if is_followed(Path(folder, name)))
        # Links last, so that a file is reported under its own path.
        folders[:] = sorted(kept, key=lambda name: (Path(folder, name).is_symlink(), name))
        paths = (Path(folder, name) for name in sorted(files) if name.endswith(".py"))
        yield from filter(is_followed, paths)


def read(file: Path) -> bytes:
    if not file.is_file():
        raise ValueError("it is a broken link, or not a regular file")
    return limits.read(file, "Python")


def parse(source: bytes) -> ast.Module:
    """From bytes, so that a byte-order mark or a coding line counts as it does for Python."""
    with warnings.catch_warnings(action="ignore"):
        try:
            return ast.parse(source)
        except SyntaxError as error:
            return parse_again(source, error)


@contextmanager
def keeping_trees() -> Iterator[None]:
    """Syntax trees hold no cycles, and to search them for garbage would double the time."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def module_name(file: Path) -> str:
    """From the root of the file system: a package need not have an __init__.py."""
    path = file.absolute().with_suffix("")
    parts = path.parts[1:-1] if path.name == "__init__" else path.parts[1:]
    return ".".join(part.replace(".", "_") for part in parts)
