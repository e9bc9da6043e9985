"""Installs a project's own patches."""

import importlib
import pkgutil


def install(path: str) -> None:
    """`module:function` is called, and `module` alone is imported."""
    if ":" in path:
        pkgutil.resolve_name(path)()
    else:
        importlib.import_module(path)
