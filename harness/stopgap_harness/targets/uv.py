"""Runs uv, which resolves requirements and builds environments."""

import os
from collections.abc import Mapping
from pathlib import Path

from uv import find_uv_bin

from stopgap_harness.errors import NoAnswer
from stopgap_harness.system.credentials import without_credentials
from stopgap_harness.system.processes import capture

_UV = find_uv_bin()  # Once, here: the first call is not safe among threads.


class UvFailed(NoAnswer):
    pass


def run_uv(*arguments: str | Path, variables: Mapping[str, str] | None = None) -> None:
    # Overrides would change what "stock" means, and uv takes a project's from any parent folder.
    inherited = {name: value for name, value in os.environ.items() if name != "UV_OVERRIDE"}
    if "PIP_INDEX_URL" in inherited and not {"UV_DEFAULT_INDEX", "UV_INDEX_URL"} & inherited.keys():
        inherited["UV_DEFAULT_INDEX"] = inherited["PIP_INDEX_URL"]
    done = capture(
        [_UV, "--quiet", "--color", "never", *arguments],
        cwd=Path("/"),
        env={**inherited, **(variables or {})},
    )
    if done.returncode != 0:
        raise UvFailed(
            without_credentials(" ".join(done.stderr.split()))
            or f"uv ended with status {done.returncode}"
        )
