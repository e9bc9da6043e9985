"""Which of a project's files are tests, and how pytest names what is in them."""

from collections.abc import Sequence
from pathlib import PurePath
from typing import Literal


def is_test_file(file: PurePath) -> bool:
    return file.name.startswith(("test_", "conftest.")) or file.stem.endswith("_test")


def package_of(installer: str) -> str:
    return installer.partition(":")[0].partition(".")[0]


def role_of(
    file: str, module: str, folders: Sequence[str], package: str | None = None
) -> Literal["product", "test"] | None:
    """A project's code is that in its folders, and in its installer's package."""
    path = PurePath(file)
    is_inside = any(
        path.is_relative_to(each) and "site-packages" not in path.relative_to(each).parts
        for each in folders
    )
    if is_inside or package_of(module) == package:
        return "test" if is_test_file(path) else "product"
    return None


def is_within(test: str, path: str) -> bool:
    """Whether a pytest node id is, or lies in, a folder, a file, a class or a function."""
    return path in (".", test) or test.startswith((f"{path}/", f"{path}::", f"{path}["))
