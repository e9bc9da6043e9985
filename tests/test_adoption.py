"""A project's own tests as evidence, `stopgap init`, and `upgrade` as the gate of a pin bump."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import tomlkit
import yaml

from helpers import ROOT, Report, start_stopgap
from stopgap_harness.project.config import load_project
from stopgap_harness.targets.names import Names
from stopgap_harness.targets.uv import UvFailed

pytestmark = pytest.mark.xdist_group("adoption")  # One process, so that its fixtures are made once.

OLD, NEW = "0.31.3", "0.32.2"
FILTER = {"install": "shop.scheduler", "replaces": ["mlx_lm.generate:GenerationBatch.filter"]}
ROWS, OTHERS = "tests/test_rows.py", "tests/test_installers.py"
PATCHES = {
    "filter": FILTER | {"tests": [f"./{ROWS}::TestFilter"], "affects": "<0.32"},
    "by-hand": FILTER | {"tests": [f"{ROWS}::TestFilter", f"{ROWS}::test_built_by_hand"]},
    "installed": FILTER | {"tests": [f"{ROWS}::test_installed", f"{ROWS}::test_renamed"]},
    "mocked": FILTER | {"tests": [f"{ROWS}::test_mocked"]},
    "slots": {
        "install": "shop.scheduler",
        "replaces": ["mlx_lm.generate:PromptProcessingBatch.extend"],
        "scenarios": ["mixed-processor-slots"],
    },
    "model": {"install": "shop.installers:add_model", "tests": [f"{OTHERS}::test_the_model_loads"]},
    "top-k": {
        "install": "shop.installers:break_top_k",
        "tests": [f"{OTHERS}::test_top_k_without_calling_the_installer"],
    },
    "skips": {
        "install": "shop.installers:only_on_old_releases",
        "tests": [f"{OTHERS}::test_skips_if_there_is_nothing_to_patch"],
    },
    "unmet": {"install": "shop.installers:add_model", "scenarios": ["sampler-order"]},
}


def shop_in(folder, **settings):
    shutil.copytree(ROOT / "tests" / "adopter", folder, dirs_exist_ok=True)
    with (folder / "pyproject.toml").open("a") as file:
        file.write(tomlkit.dumps({"tool": {"stopgap": settings}}) if settings else "")
    return folder


@pytest.fixture(scope="module")
def judged(tmp_path_factory):
    entries = [{"id": id} | entry for id, entry in PATCHES.items()]
    shop = shop_in(tmp_path_factory.mktemp("the shop"), targets=[OLD, NEW], patch=entries)
    before = set(shop.rglob("*"))
    selection = [f"--patch={id}" for id in PATCHES]
    out = tmp_path_factory.mktemp("reports")
    report = Report.of(start_stopgap(shop / "shop", "run", *selection, "--out", out, "--json"))
    assert {
        each for each in set(shop.rglob("*")) - before if "__pycache__" not in each.parts
    } == set()
    return report


@pytest.mark.parametrize(
    ("patch", "old", "new", "drop_from"),
    [
        ("filter", "needed", "droppable", NEW),
        ("by-hand", "needed", "inconclusive", None),
        ("installed", "needed", "inconclusive", None),
        ("mocked", "needed", "droppable", NEW),
        ("slots", "needed", "droppable", NEW),
        ("model", "needed", "needed", None),
        ("top-k", "harmful", "harmful", None),
        ("skips", "inconclusive", "inconclusive", None),
        ("unmet", "inconclusive", "inconclusive", None),
    ],
)
def test_each_shape_of_test_gives_its_verdict(judged, patch, old, new, drop_from):
    assert [judged.verdict(release, patch)[0] for release in (OLD, NEW)] == [old, new]
    (described,) = (each for each in judged.document["patches"] if each["id"] == patch)
    assert described["drop_from"] == drop_from


def test_off_leaves_the_installers_flags_and_its_other_patches(judged):
    usual = [each for each in judged.document["tests"] if each["test"].endswith("are_as_usual")]
    assert {each["off"]["outcome"] for each in usual} == {"passed"}


def test_what_went_wrong_is_named(judged):
    said = [each["reason"] for each in judged.document["verdicts"]]
    said += [each["message"] for each in judged.document["notes"]]
    for words in (
        ["test_skips_if_there_is_nothing_to_patch shows only that the patch is installed"],
        ["No module named 'accelerator'", "`requirements`"],
        ["test_skips_if_there_is_nothing_to_patch shows nothing", "nothing to patch"],
    ):
        assert any(all(word in sentence for word in words) for sentence in said), words
    missing = [each for each in judged.document["tests"] if each["test"].endswith("test_renamed")]
    assert [each["on"]["outcome"] for each in missing] == ["not_collected"] * 2


def test_init_finds_each_patch_with_its_evidence_and_overwrites_nothing(tmp_path):
    shop = shop_in(tmp_path)
    before = (shop / "pyproject.toml").read_text()
    text, _ = start_stopgap(shop, "init", "shop.scheduler").communicate()

    project, written = load_project(shop), (shop / "pyproject.toml").read_text()
    slots, rows = project.catalog.patches[-2:]
    assert (rows.id, rows.replaces) == ("generation-batch-filter", tuple(FILTER["replaces"]))
    assert rows.tests == (f"{ROWS}::TestFilter::test_a_processor_survives_a_plain_request",)
    assert "thinking-budget-order" in rows.scenarios and "sampler-order" not in rows.scenarios
    assert "mixed-processor-slots" in slots.scenarios and project.targets == ()
    assert written.startswith(before) and "Next: stopgap run" in text

    assert start_stopgap(shop, "init", "shop.scheduler").wait() == 0
    assert (shop / "pyproject.toml").read_text() == written


def test_the_action_reads_both_pins_and_reports_what_breaks_in_the_project(tmp_path):
    entry = {"id": "filter"} | PATCHES["filter"]
    accept = ["shop/scheduler.py mlx_lm.generate.GenerationBatch.filter"]
    shop = shop_in(
        tmp_path / "shop", tests=[f"{ROWS}::test_built_by_hand"], patch=[entry], accept=accept
    )
    git = ["git", "-C", shop, "-c", "user.name=test", "-c", "user.email=test@invalid"]
    for command in (["init"], ["add", "."], ["-c", "commit.gpgsign=no", "commit", "-m", "Pin"]):
        subprocess.run([*git, *command], check=True, capture_output=True)
    summary, config = tmp_path / "summary.md", shop / "pyproject.toml"
    (*_, step) = yaml.safe_load((ROOT / "action.yml").read_text())["runs"]["steps"]
    variables = os.environ | {
        "BASE": "HEAD",
        "OPTIONS": "-p\nfilter\n--no-models\n",
        "GITHUB_STEP_SUMMARY": str(summary),
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    }

    def status():
        command = ["bash", "-eo", "pipefail", "-c", step["run"]]
        return subprocess.run(command, cwd=shop, env=variables).returncode

    assert status() == 0 and f"still {OLD}" in summary.read_text()
    config.write_text(config.read_text().replace(f"mlx-lm=={OLD}", f"mlx-lm=={NEW}"))
    assert status() == 1
    text = summary.read_text().replace("\\", "")
    for line in (
        "1. ImportError: cannot import name 'SequenceStateMachine'",
        f"shop.stops stops importing; `{ROWS}::test_built_by_hand` stops passing",
        "Seen by running. `shop/stops.py:3, ",
        "Findings that you have accepted: 1.",
        "- drop `filter`: ",
    ):
        assert line in text


def test_requirements_can_differ_by_target_and_come_from_the_project(tmp_path):
    shop = shop_in(tmp_path, project_requirements=True, target_requirements={">=0.32": ["attrs"]})
    config = shop / "pyproject.toml"
    config.write_text(config.read_text().replace('["mlx-lm', '["six", "mlx==0.31.2", "mlx-lm'))
    names = load_project(shop).names(None)
    old, new = (names.target(each).packages.solved.resolution.pins for each in (OLD, NEW))
    assert (old["mlx"], "six" in old, "attrs" in old, "attrs" in new) == (
        "0.31.2",
        True,
        False,
        True,
    )


def test_a_requirement_never_moves_mlx_unasked_nor_below_what_the_release_allows():
    with pytest.raises(UvFailed, match=r"would move it away from mlx==0\.31\.2"):
        Names(own_requirements=["mlx-cpu>=0.32"]).target(OLD).lock()
    with pytest.raises(UvFailed):
        Names(extra_requirements=["mlx==0.31.2"]).target(NEW).lock()


def test_init_lists_test_files_and_says_why_an_installer_gave_no_entry(tmp_path):
    shop = shop_in(tmp_path)
    before = (shop / "pyproject.toml").read_text()
    (shop / "shop/idle.py").write_text("")
    command = "init", "shop.scheduler", "shop.idle", "--list-tests"
    text, _ = start_stopgap(shop, *command).communicate()
    assert ROWS in text and "shop.idle gave no entry: it changes nothing" in text
    text, _ = start_stopgap(shop, *command, "--skip-tests", ROWS).communicate()
    assert "shop.scheduler would run" in text and ROWS not in text
    assert (shop / "pyproject.toml").read_text() == before
