"""Runs mlx-lm's own tests, from a release's sdist, stock and patched. The outcomes must agree."""

import subprocess
import sys
import tarfile
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

from stopgap_harness.running.workspace import Workspace, new_workspace
from stopgap_harness.system.credentials import variables_for_building
from stopgap_harness.targets.environments import Environment
from stopgap_harness.wire.jobs import Setup

RELEASES = ("0.31.3", "0.32.2")
IN_TARGET = Path(__file__).with_name("in_target")


def tests_of(release: str, folder: Path) -> Path:
    options = ["--quiet", "--no-deps", "--no-binary=mlx-lm", f"--dest={folder}"]
    command = [sys.executable, "-m", "pip", "download", *options, f"mlx-lm=={release}"]
    subprocess.run(command, env=variables_for_building(), check=True)  # pip runs its setup.py.
    with tarfile.open(next(folder.glob("*.tar.gz"))) as sdist:
        tests = [each for each in sdist if each.name.split("/")[1:2] == ["tests"]]
        sdist.extractall(folder, tests, filter="data")
    return next(folder.glob("*/tests"))


def outcomes(release: str, tests: Path, workspace: Workspace, is_patched: bool) -> dict[str, str]:
    """The hub is offline, so a test that needs a download fails on both sides."""
    folder = workspace.new_worker_folder()
    command = [
        str(Environment(release).ensure()),
        "-m",
        "pytest",
        str(tests),
        "--junitxml=outcomes.xml",
    ]
    command += ["--continue-on-collection-errors", *(["-p", "apply_first"] if is_patched else [])]
    variables = workspace.variables(folder, Setup(source=str(IN_TARGET)))
    # Compiled, their hundred architectures would take hundreds of runs of g++.
    variables |= {"HF_HOME": str(folder), "MLX_DISABLE_COMPILE": "1"}
    done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
    if done.returncode not in (0, 1):
        sys.exit(f"pytest ended with status {done.returncode}:\n{done.stdout[-2000:]}")
    return {
        f"{case.get('classname')}.{case.get('name')}": next(
            (each.tag for each in case if each.tag in ("failure", "error", "skipped")), "passed"
        )
        for case in ElementTree.parse(folder / "outcomes.xml").iter("testcase")
    }


def agrees(release: str) -> bool:
    with tempfile.TemporaryDirectory() as scratch, new_workspace() as workspace:
        tests = tests_of(release, Path(scratch))
        with ThreadPoolExecutor(2) as pool:
            stock, patched = pool.map(
                lambda arm: outcomes(release, tests, workspace, arm), [False, True]
            )
    differing = [name for name in sorted(stock | patched) if stock.get(name) != patched.get(name)]
    print(
        f"{release}: on stock {dict(Counter(stock.values()))}; {len(differing)} differ when patched"
    )
    for name in differing:
        print(f"  {name}: {stock.get(name)} on stock, {patched.get(name)} patched")
    return "passed" in stock.values() and not differing


if __name__ == "__main__":
    sys.exit(not all([*map(agrees, sys.argv[1:] or RELEASES)]))
