"""Runs uv, which resolves requirements and builds environments."""

import os
import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from uv import find_uv_bin

from stopgap_harness.errors import OutsideTrouble
from stopgap_harness.system.credentials import variables_for_building, without_credentials
from stopgap_harness.system.processes import capture

_UV = find_uv_bin()  # Once, here: the first call is not safe among threads.
_NEEDS_A_BUILD = re.compile("usable wheels|building|no-build", re.IGNORECASE)
_LACKS_A_WHEEL = re.compile(r"Wheels are required for `([\w.-]+)`")
_WHEELS_ONLY = ("--only-binary", ":all:")
_HAS_NO_NETWORK = re.compile("error sending request|dns error")


class UvFailed(OutsideTrouble):
    pass


def run_uv(*arguments: str | Path, variables: Mapping[str, str] | None = None) -> str:
    """uv has the user's variables, for a private index, only while no package's code can run."""
    variables = variables or {}
    if arguments[0] != "pip":
        return _run(arguments, {**os.environ, **variables})
    if "--python" not in arguments:  # Or uv would start whichever one is active.
        arguments += ("--python", sys.executable)
    if arguments[1] != "compile":  # That starts the environment's Python, with its .pth files.
        arguments += ("--no-compile-bytecode",)
    try:
        return _run([*arguments, *_WHEELS_ONLY], {**os.environ, **variables})
    except UvFailed as error:
        if "--only-binary" in arguments or not _NEEDS_A_BUILD.search(str(error)):
            raise
        try:
            return _building(arguments, {**variables_for_building(), **variables}, str(error))
        except UvFailed as failure:
            raise UvFailed(
                f"{failure} (A package has no wheel, so uv ran without the credentials in your "
                "variables. It still reads those in ~/.netrc.)"
            ) from failure


def _building(arguments: Sequence[str | Path], variables: dict[str, str], said: str) -> str:
    """Only what uv names is built. Or it may go back to some old release, whose build fails."""
    allowed: list[str] = []
    while more := [name for name in _LACKS_A_WHEEL.findall(said) if name not in allowed]:
        allowed += more
        try:
            return _run([*arguments, *_WHEELS_ONLY, f"--no-binary={','.join(allowed)}"], variables)
        except UvFailed as error:
            if not _NEEDS_A_BUILD.search(said := str(error)):
                raise
    return _run(arguments, variables)


def _run(arguments: Sequence[str | Path], variables: dict[str, str]) -> str:
    # Overrides would change what "stock" means, and uv takes a project's from any parent folder.
    variables.pop("UV_OVERRIDE", None)
    variables.pop("UV_COMPILE_BYTECODE", None)
    if "PIP_INDEX_URL" in variables and not {"UV_DEFAULT_INDEX", "UV_INDEX_URL"} & variables.keys():
        variables["UV_DEFAULT_INDEX"] = variables["PIP_INDEX_URL"]
    command: list[str | Path] = [_UV, "--quiet", "--color", "never", *arguments]
    done = capture(command, cwd=Path("/"), env=variables)
    if done.returncode != 0 and _HAS_NO_NETWORK.search(done.stderr):  # uv's cache may do.
        again = capture([*command, "--offline"], cwd=Path("/"), env=variables)
        done = again if again.returncode == 0 else done
    if done.returncode != 0:
        raise UvFailed(
            without_credentials(" ".join(done.stderr.split()))
            or f"uv ended with status {done.returncode}"
        )
    return done.stdout
