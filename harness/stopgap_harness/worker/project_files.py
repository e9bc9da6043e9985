"""Tells a project's own files from all others."""

import os
import traceback
from collections.abc import Sequence
from importlib.machinery import SourceFileLoader
from typing import Any


def is_own(file: str, folders: Sequence[str]) -> bool:
    return file.startswith(tuple(each + os.sep for each in folders)) and "site-packages" not in file


def place_of(error: BaseException, folders: Sequence[str]) -> str | None:
    """The project's last line on the way to the error."""
    places = [(frame.f_code.co_filename, n) for frame, n in traceback.walk_tb(error.__traceback__)]
    return next((f"{file}:{n}" for file, n in reversed(places) if is_own(file, folders)), None)


def write_no_bytecode_in(folders: Sequence[str]) -> None:
    """Its dependencies still get theirs, or each worker would compile them anew."""
    write = SourceFileLoader.set_data

    def set_data(loader: SourceFileLoader, path: str, *data: Any, **options: Any) -> None:
        if not is_own(path, folders):
            write(loader, path, *data, **options)

    SourceFileLoader.set_data = set_data  # type: ignore[method-assign, assignment]
