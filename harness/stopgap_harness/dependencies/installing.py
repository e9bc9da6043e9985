"""The Mac's packages, as far as this machine can have them."""

import json
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from stopgap_harness.dependencies.blockers import Solved
from stopgap_harness.dependencies.requests import Request, Resolution
from stopgap_harness.dependencies.statements import MLX_LM, Statement
from stopgap_harness.errors import NoAnswer
from stopgap_harness.system.credentials import without_credentials
from stopgap_harness.targets import locks, wheels
from stopgap_harness.targets.environments import Environment, Locked, folder_for, write_record
from stopgap_harness.targets.releases import PINNED

_OF_CUDA = re.compile(r"nvidia-(?!ml-py).*|cuda-.*|mlx-cuda.*")
_LEFT_OUT = "left-out.json"


@dataclass(frozen=True)
class _Plan:
    request: Request  # For exactly what is installed.
    left_out: dict[str, str]  # Why, by name.
    size: int


class Packages(Locked):
    """Nothing is resolved until it is needed."""

    def __init__(self, solve: Callable[[], Solved]) -> None:
        self._solve = solve

    @cached_property
    def solved(self) -> Solved:
        return self._solve()

    @cached_property
    def folder(self) -> Path:
        if self._pinned:
            return self._pinned.folder
        solved = self.solved
        pins = sorted(map(solved.resolution.line, _to_install(solved)))
        recipe = [
            solved.request.python.series,
            _fork_version(solved),
            locks.CLIENT_LOCK.read_text(),
        ]
        return folder_for("companions", *recipe, *pins, "named:", *sorted(solved.named))

    @property
    def is_ready(self) -> bool:
        try:
            return super().is_ready
        except NoAnswer:  # `ensure` says why.
            return False

    @property
    def base_python(self) -> str:
        return str(self.solved.request.python.path)

    @property
    def size(self) -> int:
        return self._plan.size

    @property
    def left_out(self) -> dict[str, str]:
        """Why, by name. Whole only once it is built."""
        file = self.folder / _LEFT_OUT
        return self.solved.left_out | (json.loads(file.read_bytes()) if file.exists() else {})

    def remarks(self) -> list[str]:
        left_out = [f"{name} is left out: it {why}" for name, why in sorted(self.left_out.items())]
        return [*self.solved.swaps, *left_out]

    def ensure(self) -> Path:
        return self._pinned.ensure() if self._pinned else super().ensure()

    def lock(self) -> str:
        return without_credentials("".join(f"{each}\n" for each in self._plan.request.statements))

    def install(self, requirements: Path) -> None:
        self._plan.request.install(self.python)
        (self.folder / _LEFT_OUT).write_text(json.dumps(self._plan.left_out))
        if version := _fork_version(self.solved):
            write_record(next(self.folder.glob("lib/*/site-packages")), MLX_LM, version)

    @cached_property
    def _pinned(self) -> Environment | None:
        """A pinned release's environment, if that has the very same packages."""
        resolution, python = self.solved.resolution, self.solved.request.python
        release = resolution.pins.get(MLX_LM, "")
        if release not in PINNED or python.series != locks.python_version():
            return None
        has = locks.pins_in(locks.nearest_lock(release))
        is_same = all(has.get(name) == resolution.pins[name] for name in _to_install(self.solved))
        return Environment(release) if is_same and not _fork_version(self.solved) else None

    @cached_property
    def _plan(self) -> _Plan:
        solved, pins = self.solved, self.solved.resolution.pins
        wanted = _to_install(solved) - ({"mlx-metal"} if sys.platform == "linux" else set())
        request = replace(solved.request, preferred=locks.pins_in(locks.CLIENT_LOCK.read_text()))
        files, python = _files_of(request, solved.resolution, wanted), request.python.series
        essential = solved.resolution.needed_by(MLX_LM, *solved.named) | {"mlx"}
        left_out = {
            name: "has no wheel here"
            for name in sorted(wanted - essential)
            if files[name].get("wheels") and not any(wheels.usable(files[name], python))
        }
        here = _resolve_here(request, solved.resolution, wanted, left_out)
        cuda = [name for name in here.pins if _OF_CUDA.fullmatch(name)]
        bringers = {user for name in cuda for user in here.users[name]} | {*cuda}
        bringers = (bringers & pins.keys()) - essential
        if bringers:
            # A compiled package is linked against it. Others may do without.
            users = {user for name in bringers for user in here.users[name]} & wanted
            bringers |= {name for name in users - essential if wheels.is_compiled(files[name])}
            left_out |= dict.fromkeys(bringers, "would bring CUDA")
            here = _resolve_here(request, solved.resolution, wanted, left_out)
        names = here.pins.keys() - request.stubs.keys()
        files |= _files_of(request, here, names - files.keys())
        size = sum(wheels.size(files[name], python) for name in names)
        return _Plan(request.only(*map(here.line, sorted(names))), left_out, size)


def _to_install(solved: Solved) -> set[str]:
    return solved.resolution.pins.keys() - solved.request.stubs.keys()


def _fork_version(solved: Solved) -> str:
    stub = solved.request.stubs.get(MLX_LM)
    return stub.version if stub else ""


def _resolve_here(
    request: Request, mac: Resolution, wanted: set[str], left_out: dict[str, str]
) -> Resolution:
    """This adds what the workers need, and what a package needs only on Linux."""
    excluded = request.excluded | left_out.keys()
    if sys.platform == "linux":
        excluded |= {"mlx-metal"}
    # What is here only for the sake of one that is left out can go too.
    direct = [each for each in request.statements if each.role == "needs"]
    kept = replace(mac, users={name: users - excluded for name, users in mac.users.items()})
    needed = kept.needed_by(*(each.name for each in direct)) & wanted
    needs = [*map(mac.line, sorted(needed)), *locks.HARNESS_REQUIREMENTS]
    statements = [Statement.of(each) for each in needs if locks.applies_here(each)]
    statements += [e for e in request.statements if e.role == "override" and e.name != "mlx"]
    # On Linux, some packages ask for another mlx, and for its CUDA back end.
    back_end = "[cpu]" if sys.platform == "linux" else ""
    statements.append(Statement.of(f"mlx{back_end}=={mac.pins['mlx']}", role="override"))
    return replace(request, statements=statements, excluded=excluded).resolve()


def _files_of(request: Request, resolution: Resolution, names: set[str]) -> dict[str, Any]:
    lines = [resolution.line(name) for name in sorted(names)]
    return {each["name"]: each for each in request.only(*lines).files()} if lines else {}
