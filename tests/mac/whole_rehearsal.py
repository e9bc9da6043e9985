"""The rest of the Mac rehearsal, which takes too long for CI: `nox -s rehearse-mac`."""

import os
import re
import shutil
import subprocess

import pytest

from helpers import PACKAGES, ROOT, files_in, needs
from rehearsals import assert_as_declared, not_on_a_mac, rehearse
from rehearse import with_stand_in
from stopgap_harness.hunt.architectures import architectures_in
from stopgap_harness.targets.environments import Environment
from stopgap_harness.targets.releases import PINNED

pytestmark = not_on_a_mac

IN_FULL = ["0.31.3", "0.32.2"]


@pytest.mark.parametrize("device", ["metal", "cpu"])
@pytest.mark.parametrize("release", IN_FULL)
def test_every_scenario(tmp_path, release, device):
    report = rehearse(tmp_path, "run", "-t", release, "--device", device)
    assert_as_declared(report)
    assert len(report.document["throughput"]) == 2


@pytest.mark.parametrize("release", [each for each in PINNED if each not in IN_FULL])
def test_the_scenarios_that_run_kernels(tmp_path, release):
    assert_as_declared(rehearse(tmp_path, "run", "-t", release, "-s", "padding-*"))


@pytest.mark.parametrize("release", IN_FULL)
def test_the_patches_and_the_kit(tmp_path, release):
    tests = ROOT / "tests" / "in_target"
    path = os.pathsep.join(str(ROOT / each.parent) for each in PACKAGES)
    done = subprocess.run(
        [Environment(release).ensure(), "-m", "pytest", "-q", "-c", tests / "pytest.ini", tests],
        cwd=tmp_path,
        env=with_stand_in(os.environ | {"PYTHONPATH": path}),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_hunt_builds_each_architecture_with_a_kernel_or_says_why_not(tmp_path):
    *_, newest = PINNED
    archs = with_a_kernel(Environment(newest).code())
    assert {"rwkv7", "bitnet", "qwen3_5_moe", "muse_spark"} <= set(archs)

    selection = [f"--arch={arch}" for arch in archs]
    report = rehearse(tmp_path, "hunt", "-t", newest, "--examples", "2", *selection)

    # It takes only a pack of 2-bit weights. Its kernel is that of qwen3_5.
    archs.remove("prism_hadamard_qwen35")
    (skipped,) = report.document["skipped"]
    assert skipped["arch"] == "prism_hadamard_qwen35" and "Hadamard pack" in skipped["why"]
    assert report.document["checked"] == archs


def with_a_kernel(code):
    """The architectures that define a Metal kernel, or import a module that has one."""
    sources = {file.stem: file.read_text() for file in code.glob("mlx_lm/models/*.py")}
    found = {name for name, text in sources.items() if re.search(r"metal_kernel|\.\.kernels", text)}
    while True:
        imports_one = re.compile(rf"^from \.( import )?({'|'.join(found)})\b", re.M)
        if not (more := {name for name in sources if imports_one.search(sources[name])} - found):
            return [arch for arch in architectures_in(code) if arch in found]
        found |= more


def test_a_projects_own_server(tmp_path):
    shutil.copy(ROOT / "tests/served/little_server.py", tmp_path)
    files_in(
        tmp_path, {"pyproject.toml": needs("mlx-lm==0.31.3") + '[tool.stopgap]\nmodels = "llama"'}
    )
    command = "python little_server.py {model} {port}"
    report = rehearse(tmp_path, "upgrade", "0.32.2", "--no-models", "--serve", command)
    assert any("processed anew" in each["effect"] for each in report.document["todo"])
