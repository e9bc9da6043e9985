"""Which of a project's files are tests, and how pytest names what is in them."""

from pathlib import PurePath


def is_test_file(file: PurePath) -> bool:
    return file.name.startswith(("test_", "conftest.")) or file.stem.endswith("_test")


def is_within(test: str, path: str) -> bool:
    """Whether a pytest node id is, or lies in, a folder, a file, a class or a function."""
    return path in (".", test) or test.startswith((f"{path}/", f"{path}::", f"{path}["))
