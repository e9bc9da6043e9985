"""Runs uv, which resolves requirements and builds environments."""

import os
from collections.abc import Mapping
from pathlib import Path

from uv import find_uv_bin

from stopgap_harness.errors import NoAnswer
from stopgap_harness.files import cache_folder
from stopgap_harness.processes import capture


class UvFailed(NoAnswer):
    pass


def run_uv(*arguments: str | Path, variables: Mapping[str, str] | None = None) -> None:
    # Away from the user's project, whose [tool.uv] overrides would change what "stock" means.
    done = capture(
        [find_uv_bin(), "--quiet", "--color", "never", *arguments],
        cwd=cache_folder("envs"),
        env={**os.environ, **(variables or {})},
    )
    if done.returncode != 0:
        raise UvFailed(" ".join(done.stderr.split()) or f"uv ended with status {done.returncode}")
