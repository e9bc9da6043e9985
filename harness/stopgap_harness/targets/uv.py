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
        return _run([*arguments, "--only-binary", ":all:"], {**os.environ, **variables})
    except UvFailed as error:
        if "--only-binary" in arguments or not _NEEDS_A_BUILD.search(str(error)):
            raise
    try:
        return _run(arguments, {**variables_for_building(), **variables})
    except UvFailed as error:
        raise UvFailed(
            f"{error} (A package has no wheel, so uv ran without the credentials in your "
            "variables. It still reads those in ~/.netrc.)"
        ) from error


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
