"""The Python that a project runs on."""

import os
import platform
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from stopgap_harness.dependencies.statements import Stated
from stopgap_harness.errors import OutsideTrouble
from stopgap_harness.system.processes import capture
from stopgap_harness.targets import locks
from stopgap_harness.targets.uv import UvFailed, run_uv


@dataclass(frozen=True)
class Python:
    path: Path
    version: str

    @property
    def series(self) -> str:
        return self.version.rpartition(".")[0]


def python_for(stated: Stated) -> Python:
    """That of .python-version, or ours, or the oldest that `requires-python` allows."""
    bounds, liked = stated.requires_python, [stated.python_wanted, locks.python_version()]
    allowed = [
        series
        for series in dict.fromkeys([*filter(None, liked), *locks.PYTHONS])
        if series in locks.PYTHONS and any(f"{series}.{micro}" in bounds for micro in range(30))
    ]
    if not allowed:
        raise OutsideTrouble(
            f"the project requires Python {bounds}, and only {locks.PYTHONS[0]} to "
            f"{locks.PYTHONS[-1]} can be tested"
        )
    for path in (path for series in allowed for path in _installed(series)):
        if path == Path(sys.executable):
            return Python(path, platform.python_version())
        asked = "import platform; print(platform.python_version())"
        if version := capture([path, "-I", "-c", asked], cwd=Path("/")).stdout.strip():
            return Python(path, version)
    raise OutsideTrouble(
        f"the project needs Python {allowed[0]}, which is not installed. To get it: "
        f"uv python install {allowed[0]}"
    )


def _installed(series: str) -> Iterator[Path]:
    if platform.python_version().startswith(f"{series}."):
        yield Path(sys.executable)
    # pyenv's shims run only the versions that are switched on, so uv finds no other.
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    yield from sorted(pyenv.glob(f"versions/{series}.*[0-9]/bin/python"), reverse=True)
    with suppress(UvFailed):
        yield Path(run_uv("python", "find", "--system", "--no-project", series).strip())
