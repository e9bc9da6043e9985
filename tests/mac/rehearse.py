"""The `stopgap` command as on a Mac: `python tests/mac/rehearse.py run -t 0.31.3`."""

import hashlib
import os
import runpy
import sys
from pathlib import Path

from stopgap_harness import cli
from stopgap_harness.reports import store
from stopgap_harness.running.workspace import Workspace

STAND_IN = Path(__file__).resolve().with_name("stand_in")
# Environments and reports of its own, so that nothing of a rehearsal can mix with a real run.
HOME = STAND_IN.parents[2] / ".nox" / "rehearsal"


def with_stand_in(variables):
    return variables | {"PYTHONPATH": os.pathsep.join([variables["PYTHONPATH"], str(STAND_IN)])}


def main():
    runpy.run_path(str(STAND_IN / "sitecustomize.py"))
    os.environ["STOPGAP_CACHE_DIR"] = str(HOME / "cache")
    # As one of MLX's variables, so that an edit to the stand-in voids the remembered results.
    code = b"".join(file.read_bytes() for file in sorted(STAND_IN.rglob("*.py")))
    os.environ["MLX_STAND_IN_CODE"] = hashlib.sha256(code).hexdigest()
    store.DEFAULT_FOLDER = HOME / "reports"
    usual = Workspace.variables
    Workspace.variables = lambda *arguments: with_stand_in(usual(*arguments))
    return cli.main()


if __name__ == "__main__":
    sys.exit(main())
