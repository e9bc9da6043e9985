"""Starts the target's server for an arm: `python -m THIS mlx_lm.server OPTIONS`."""

import importlib
import os
import runpy
import sys
import traceback
from pathlib import Path

from stopgap_harness.wire.events import Events
from stopgap_harness.wire.settings import ServerSettings
from stopgap_harness.wire.steps import Following
from stopgap_harness.worker import own_patches
from stopgap_harness.worker.device import skip_the_name_lookup, use_device
from stopgap_harness.worker.project_files import write_no_bytecode_in
from stopgap_harness.worker.reach import Reach
from stopgap_harness.worker.switch import Switch


def main() -> None:
    settings = ServerSettings.from_environment(os.environ)
    if settings.device:  # mlx_lm.server has no option for it.
        use_device(settings.device)
    skip_the_name_lookup()
    if settings.installers:
        _serve_with_own_patches(settings)
    elif settings.patched:  # As `python -m mlx_stopgap mlx_lm.server` does.
        runpy.run_module("mlx_stopgap", run_name="__main__", alter_sys=True)
    else:
        _serve()


def _serve_with_own_patches(settings: ServerSettings) -> None:
    sys.path[:0] = settings.pythonpath
    write_no_bytecode_in(settings.pythonpath)
    reach = None
    if settings.following:  # It reports to the host through its worker's pipe.
        reach = Reach(Following(**settings.following), Events(Path(os.environ["TMPDIR"])))
    if settings.patched:
        importlib.import_module("mlx_stopgap").apply()
    for path, calling in zip(settings.installers, settings.calling, strict=True):
        if settings.kept_off:
            Switch(settings.kept_off, True, path, settings.pythonpath)
        own_patches.install(path, **calling, reach=reach)
    _serve()


def _serve() -> None:
    importlib.import_module(sys.argv.pop(1)).main()


if __name__ == "__main__":
    try:
        main()
    except Exception:
        traceback.print_exc()
        os._exit(1)  # The generation thread would keep a server alive that never listens.
