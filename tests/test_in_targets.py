"""Runs tests/in_target inside the real releases."""

import os
import subprocess

import pytest

from helpers import PACKAGES, ROOT
from stopgap_harness.running.workspace import keep_kernels, lend_kernels
from stopgap_harness.targets.environments import Environment
from stopgap_harness.targets.releases import PINNED


@pytest.mark.parametrize("release", PINNED)
def test_patches_and_kit_in(release, tmp_path):
    folder = ROOT / "tests" / "in_target"
    command = [Environment(release).ensure(), "-m", "pytest", "-q", "-c", folder / "pytest.ini"]
    variables = {"PYTHONPATH": os.pathsep.join(str(ROOT / each.parent) for each in PACKAGES)}
    variables["TMPDIR"] = str(tmp_path)
    lend_kernels(tmp_path)
    done = subprocess.run(
        [*command, folder], cwd=tmp_path, env=os.environ | variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    keep_kernels(tmp_path)
