"""The versions of the packages that gates speak of."""

import importlib

# These say their own version. A package's metadata may describe a shadowed copy.
_MODULES = {"mlx-lm": "mlx_lm", "mlx": "mlx.core"}


def version_of(package: str) -> str:
    if package in _MODULES:
        return str(importlib.import_module(_MODULES[package]).__version__)
    from importlib.metadata import version  # Late, to keep it out of every server's start-up.

    return version(package)
