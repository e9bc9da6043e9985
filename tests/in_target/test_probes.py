"""Probes, and when `apply()` turns to them."""

import logging
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import mlx.core as mx
import mlx_lm
import pytest

import mlx_stopgap
from mlx_stopgap._core.catalog import PATCHES
from mlx_stopgap._core.releases import TESTED, Release
from mlx_stopgap._core.versions import checksum, version_of
from mlx_stopgap._probes import architectures

PACKAGE = Path(mlx_lm.__file__).parent
APPLY = """
import mlx_stopgap
for each in mlx_stopgap.apply(): print(*each)
assert not any(mlx_stopgap.activity().values()), "a probe was counted"
"""


def test_this_release_is_listed_as_tested():
    assert TESTED.get(mlx_lm.__version__) == Release(mx.__version__, checksum(PACKAGE))
    assert not [each for each in mlx_stopgap.apply() if "probe" in each.reason]


@pytest.mark.on("==0.32.2")
def test_an_edit_to_any_module_changes_the_checksum_and_a_stray_file_does_not(tmp_path):
    copy = shutil.copytree(PACKAGE, tmp_path / "mlx_lm", ignore=shutil.ignore_patterns("*.pyc"))
    for stray in (".DS_Store", "._server.py", "server.py.orig"):
        (copy / stray).write_text("stray")
    sums = [checksum(copy)]
    for name in ("models/gemma2", "models/jamba", "tool_parsers/glm47", "utils"):
        with (copy / f"{name}.py").open("a") as module:
            module.write("# A fork.\n")
        sums.append(checksum(copy))
    assert sums[0] == checksum(PACKAGE) and len(set(sums)) == 5


def test_each_probe_agrees_with_its_specifier_and_sees_its_patch_work():
    # tests/test_matrix.py holds that the specifiers agree with the scenarios.
    wanted = {id: patch.gate_is_on(version_of(patch.package)) for id, patch in PATCHES.items()}
    assert {id: patch.probe() for id, patch in PATCHES.items()} == wanted
    for id in filter(wanted.get, PATCHES):
        mlx_stopgap.apply(id)
        assert not PATCHES[id].probe(), id
        mlx_stopgap.revert()
    mlx_stopgap.apply()
    assert [id for id, patch in PATCHES.items() if patch.probe()] == []


def test_probes_leave_the_random_state_and_logging_alone(monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    mx.random.seed(5)
    expected = mx.random.uniform().item()
    mx.random.seed(5)
    for patch in PATCHES.values():
        patch.probe()
    assert (mx.random.uniform().item(), logging.root.handlers) == (expected, [])


def decisions_with(folder, record=None, edit=None):
    """Put a copy of this mlx-lm first on the path, and return what apply() says and warns."""
    shutil.copytree(PACKAGE, folder / "mlx_lm")
    if record is not None:
        (folder / f"mlx_lm-{mlx_lm.__version__}.dist-info").mkdir()
        for name in record:
            (folder / f"mlx_lm-{mlx_lm.__version__}.dist-info" / name).write_text("{}")
    if edit:
        file = folder / "mlx_lm" / edit[0]
        assert edit[1] in file.read_text()
        file.write_text(file.read_text().replace(*edit[1:]))
    variables = os.environ | {"PYTHONPATH": f"{folder}{os.pathsep}{os.environ['PYTHONPATH']}"}
    command = [sys.executable, "-c", APPLY]
    done = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return dict(line.split(" ", 1) for line in done.stdout.splitlines()), done.stderr


@pytest.mark.on("==0.31.3")
@pytest.mark.parametrize(
    ("record", "edit", "doubt"),
    [
        (None, ("_version.py", "0.31.3", "0.32.0"), "was not installed as that release"),
        (["direct_url.json"], None, "was not installed as that release"),
        ([], ("generate.py", "import json", "import json  # A fork."), "files differ"),
    ],
)
def test_any_other_build_is_probed(tmp_path, record, edit, doubt):
    decisions, warnings = decisions_with(tmp_path, record, edit)
    assert decisions["batch-row-alignment"].startswith("True its probe found the fault")
    assert decisions["stop-match-sequence"].startswith("False its probe found no fault")
    assert doubt in decisions["batch-row-alignment"] and warnings == ""


@pytest.mark.on("==0.31.3")
@pytest.mark.parametrize(
    ("old", "new", "why"),
    [
        ("    def insert(", "    def submit(", "its probe cannot tell"),
        # The method stays, but the batch no longer goes through it.
        ("self.filter(keep)", "_FILTER(self, keep)", "does not fit this code"),
    ],
)
def test_a_patch_declines_with_a_warning_where_it_cannot_know(tmp_path, old, new, why):
    source = (PACKAGE / "generate.py").read_text()
    changed = source.replace(old, new) + "\n_FILTER = GenerationBatch.filter\n"
    decisions, warnings = decisions_with(tmp_path, edit=("generate.py", source, changed))
    assert decisions["batch-row-alignment"].startswith("False is left out")
    assert "PatchWarning" in warnings and why in warnings
    assert decisions["xtc-row-threshold"].startswith("True")


def test_probes_work_off_the_main_thread():
    with ThreadPoolExecutor(1) as thread:
        for patch in PATCHES.values():
            assert thread.submit(patch.probe).result(timeout=120) == patch.probe(), patch.id


@pytest.mark.on("==0.32.2")
def test_the_servers_probes_build_its_objects_as_it_does(tmp_path):
    source = (PACKAGE / "server.py").read_text()
    changed = source.replace("self._stop = False", "self._stop = self._is_paused = False")
    changed = changed.replace("while not self._stop:", "while not (self._stop or self._is_paused):")
    assert changed.count("_is_paused") == 2
    decisions, warnings = decisions_with(tmp_path, edit=("server.py", source, changed))
    wanted = {id for id, patch in PATCHES.items() if patch.gate_is_on(version_of(patch.package))}
    assert ({id for id in decisions if decisions[id].startswith("True")}, warnings) == (wanted, "")


@pytest.mark.on("==0.32.2")
def test_a_probe_of_the_server_that_cannot_run_names_the_cause(tmp_path):
    edit = "server.py", "drain_batch = False\n        batch_results", "_ = self.nowhere\n        x"
    decisions, warnings = decisions_with(tmp_path, edit=edit)
    assert decisions["server-bad-requests"].startswith("False is left out")
    assert "no attribute 'nowhere'" in warnings


@pytest.mark.on("==0.32.2")
def test_the_probe_for_padding_asks_about_replies_and_not_about_padding(monkeypatch):
    sound = {arch: architectures.CONFIGS[arch] for arch in ("qwen3_next", "granitemoehybrid")}
    monkeypatch.setattr(architectures, "CONFIGS", sound)
    assert not PATCHES["padding-jamba"].probe()
