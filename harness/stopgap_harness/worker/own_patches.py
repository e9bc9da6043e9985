"""Installs a project's own patches. As a module, it then runs mlx-lm's server with them."""

import importlib
import os
import pkgutil
import sys

from stopgap_harness.server_settings import ServerSettings


def install(path: str) -> None:
    """`module:function` is called, and `module` alone is imported."""
    if ":" in path:
        pkgutil.resolve_name(path)()
    else:
        importlib.import_module(path)


def main() -> None:
    settings = ServerSettings.from_environment(os.environ)
    sys.path[:0] = settings.pythonpath
    if settings.patched:
        importlib.import_module("mlx_stopgap").apply()
    for path in settings.installers:
        install(path)
    module = sys.argv.pop(1)
    importlib.import_module(module).main()


if __name__ == "__main__":
    main()
