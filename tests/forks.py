"""Forks of a release, made from the partial and whole fixes in fixes/."""

import runpy
import shutil
from pathlib import Path
from types import SimpleNamespace

from helpers import ROOT
from histories import tree_of

# With FROM_OUR_PATCH, the fork takes in our own patch, with those edits.
_NO_EDITS = {"APPENDED": {}, "REPLACED": {}, "FROM_OUR_PATCH": None}
_TAKING_IN = """
from .{copy} import {module} as _mending
from .{copy}._core.edits import Edits as _Edits

_mending.install(_Edits())
"""
FIXES = {
    file.stem: SimpleNamespace(**_NO_EDITS | runpy.run_path(str(file)))
    for file in sorted(Path(__file__).with_name("fixes").glob("*.py"))
}


def fork_of(folder, *names):
    """The fixes must be of one release, and each of another patch."""
    fixes = [FIXES[name] for name in names]
    (release,) = {fix.RELEASE for fix in fixes}
    assert len({fix.PATCH for fix in fixes}) == len(fixes), f"two of {names} mend one fault"
    package = tree_of(release, folder) / "mlx_lm"
    for fix in fixes:
        _edit(package, fix.REPLACED)
        for file, code in fix.APPENDED.items():
            _append(package / file, code)
        if fix.FROM_OUR_PATCH is not None:
            module = fix.PATCH.replace("-", "_")
            copy = shutil.copytree(ROOT / "patches/mlx_stopgap", package / f"_{module}")
            _edit(copy, fix.FROM_OUR_PATCH)
            file = "server.py" if module.startswith("server") else "__init__.py"
            _append(package / file, _TAKING_IN.format(copy=copy.name, module=module))
    return str(folder)


def _edit(package, edits_by_file):
    for file, edits in edits_by_file.items():
        text = (package / file).read_text()
        for old, new in edits:
            assert text.count(old) == 1, f"{file} must have {old!r} once"
            text = text.replace(old, new)
        (package / file).write_text(text)


def _append(file, code):
    with file.open("a") as source:
        source.write(code)
