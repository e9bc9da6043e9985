"""`python -m mlx_stopgap MODULE [ARGS...]`: apply the patches, then run the module."""

import importlib
import importlib.util
import runpy
import sys
from typing import NoReturn

from . import PatchError, apply

USAGE = "usage: python -m mlx_stopgap MODULE [ARGS...]"


def main() -> None:
    if sys.argv[1:2] in (["-h"], ["--help"]):
        print(USAGE)
        return
    if len(sys.argv) < 2:
        _refuse(USAGE)
    name = sys.argv[1]
    try:
        decisions = apply()
    except (ValueError, PatchError) as error:
        _refuse(f"mlx_stopgap: {error}")
    if not _exists(name):
        _refuse(f"mlx_stopgap: no module named {name!r} that can be run")
    applied = [decision.id for decision in decisions if decision.applied]
    print(f"mlx_stopgap: applied {', '.join(applied) or 'no patch'}", file=sys.stderr)
    del sys.argv[0]
    _run(name)


def _exists(name: str) -> bool:
    try:
        spec = importlib.util.find_spec(name)
        is_package = spec is not None and spec.submodule_search_locations is not None
        return _exists(f"{name}.__main__") if is_package else spec is not None
    except (ImportError, ValueError):
        return False


def _run(name: str) -> None:
    # Run as __main__, an mlx-lm module would define its classes afresh, without the patches.
    if name.startswith("mlx_lm.") and hasattr(module := importlib.import_module(name), "main"):
        sys.exit(module.main())
    runpy.run_module(name, run_name="__main__", alter_sys=True)


def _refuse(message: str) -> NoReturn:
    print(message, file=sys.stderr)
    sys.exit(2)


if __name__ == "__main__":
    main()
