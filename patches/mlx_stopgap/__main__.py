"""`python -m mlx_stopgap PROGRAM [ARGS...]`: apply the patches, then run the program."""

import importlib
import importlib.util
import os
import runpy
import sys
from collections.abc import Callable
from importlib.metadata import entry_points
from pathlib import Path
from typing import NoReturn

from . import PatchError, apply
from ._core.workers import patch_future_workers

USAGE = f"usage: python -m {__package__} PROGRAM [ARGS...]"
HELP = f"""{USAGE}

Apply the patches that the installed mlx-lm needs, then run PROGRAM with ARGS.

PROGRAM is one of:
  a command of mlx-lm's   mlx_lm.server --model ...
  a module                uvicorn app:app --workers 2
  a script                app.py

Workers that it starts through multiprocessing get the patches too. A Python
that it starts through subprocess does not.

environment:
  MLX_STOPGAP_DISABLE     patches to leave out
  MLX_STOPGAP_FORCE       patches to install whatever their gate says
Each takes ids, kinds (crash, wrong, protocol) or "all", with commas between.
MLX_STOPGAP_DISABLE=wrong,protocol is a cautious start."""


def main() -> None:
    if sys.argv[1:2] in (["-h"], ["--help"]):
        print(HELP)
        return
    if len(sys.argv) < 2:
        _refuse(USAGE)
    del sys.argv[0]
    name = sys.argv[0]
    patch_future_workers()
    if _is_path(name) and not sys.flags.safe_path:
        sys.path[0] = str(Path(name).resolve().parent)  # As `python app.py` has it.
    try:
        decisions = apply()
    except (ValueError, PatchError) as error:
        _refuse(f"mlx_stopgap: {error}")
    run = _program(name)
    applied = [decision.id for decision in decisions if decision.applied]
    print(f"mlx_stopgap: applied {', '.join(applied) or 'no patch'}", file=sys.stderr)
    run()


def _is_path(name: str) -> bool:
    return name.endswith(".py") or os.sep in name


def _program(name: str) -> Callable[[], object]:
    if _is_path(name):
        if not Path(name).is_file():
            _refuse(f"mlx_stopgap: no script at {name!r}")
        return lambda: runpy.run_path(name, run_name="__main__")
    is_mlx_lms = name.partition(".")[0] == "mlx_lm"
    if is_mlx_lms and (commands := entry_points(group="console_scripts", name=name)):
        return lambda: sys.exit(commands[name].load()())
    if not _can_run(name):
        _refuse(f"mlx_stopgap: no module named {name!r} that can be run")
    # Run as __main__, an mlx-lm module would define its classes afresh, without the patches.
    if is_mlx_lms and hasattr(module := importlib.import_module(name), "main"):
        return lambda: sys.exit(module.main())
    return lambda: runpy.run_module(name, run_name="__main__", alter_sys=True)


def _can_run(name: str) -> bool:
    try:
        spec = importlib.util.find_spec(name)
        is_package = spec is not None and spec.submodule_search_locations is not None
        return _can_run(f"{name}.__main__") if is_package else spec is not None
    except (ImportError, ValueError):
        return False


def _refuse(message: str) -> NoReturn:
    print(message, file=sys.stderr)
    sys.exit(2)


if __name__ == "__main__":
    main()
