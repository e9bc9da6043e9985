"""The scheduled workflow's own commands, run here: split by release, then merged."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from helpers import ROOT, Report, start_stopgap
from histories import Repository
from stopgap_harness.targets.releases import PINNED

WORKFLOWS = {file.stem: yaml.safe_load(file.read_text()) for file in ROOT.glob(".github/*/*.yml")}


def run_step(folder, job, id, more="", **variables):
    (step,) = (s for s in WORKFLOWS["scenarios"]["jobs"][job]["steps"] if s.get("id") == id)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    variables = os.environ | variables | {"PATH": path}
    subprocess.run(["bash", "-ec", f"{step['run']} {more}"], cwd=folder, env=variables, check=True)


@pytest.mark.parametrize("name", ["tests", "scenarios"])
def test_permissions_are_read_only(name):
    assert WORKFLOWS[name]["permissions"] == {"contents": "read"}
    assert not [job for job in WORKFLOWS[name]["jobs"].values() if "permissions" in job]


def test_the_weekly_tracking_only_reads_and_runs_no_pull_request():
    workflow = WORKFLOWS["track"]
    assert set(workflow["permissions"].values()) == {"read"} and workflow[True]["schedule"]
    commands = [step.get("run", "") for step in workflow["jobs"]["track"]["steps"]]
    assert "stopgap track --out tracks" in commands and "--try-prs" not in str(workflow)


def run_with_program(folder, step, program, script, **variables):
    (folder / program).write_text(f"#!/bin/sh\n{script}")
    (folder / program).chmod(0o755)
    variables = os.environ | variables | {"PATH": f"{folder}{os.pathsep}{os.environ['PATH']}"}
    command = ["bash", "-eo", "pipefail", "-c", step["run"]]
    return subprocess.check_output(command, cwd=folder, env=variables, text=True)


def test_tracking_goes_back_past_a_run_that_stored_nothing(tmp_path):
    (step,) = (s for s in WORKFLOWS["track"]["jobs"]["track"]["steps"] if s.get("id") == "earlier")
    gh = 'if [ "$2" = list ]; then printf "9\\n8\\n7\\n"; else [ "$3" != 9 ] && echo "got $3"; fi'
    assert run_with_program(tmp_path, step, "gh", gh) == "got 8\n"


def test_the_action_compares_with_what_was_merged_into_and_takes_every_option(tmp_path):
    repository = Repository(tmp_path)
    repository.change("Base", "a", "")
    repository.git("switch", "--quiet", "--create", "pull")
    repository.change("Unrelated", "b", "")
    repository.git("switch", "--quiet", "main")
    repository.change("Bump", "c", "")
    repository.git("merge", "--quiet", "--no-edit", "pull")
    base, head, bump = repository.commits.values()
    *_, step = yaml.safe_load((ROOT / "action.yml").read_text())["runs"]["steps"]
    variables = {"BASE": base, "PR_HEAD": head, "OPTIONS": "-p a\n-p b\n"}
    said = run_with_program(
        tmp_path, step, "stopgap", 'echo "$@"', GITHUB_STEP_SUMMARY="summary", **variables
    )
    assert said == f"upgrade --base {bump} -p a -p b\n"


def test_the_matrix_is_the_pinned_list(tmp_path):
    run_step(tmp_path, "releases", "pinned", GITHUB_OUTPUT="output")
    assert json.loads((tmp_path / "output").read_text().removeprefix("releases=")) == list(PINNED)


def test_the_merge_keeps_devices_apart(tmp_path):
    for release in ("0.31.3", "0.32.0"):
        run_step(tmp_path, "run", "scenarios", "-s xtc-batch-rows", RELEASE=release, DEVICE="cpu")
    # Relabelled, to stand in for a Mac's job of which only the later release arrived.
    later = max((tmp_path / "results").glob("*.json"))
    (tmp_path / "results" / "other.json").write_text(later.read_text().replace('"cpu"', '"metal"'))

    run_step(tmp_path, "summary", "merge", GITHUB_STEP_SUMMARY="summary.md")

    _, cpu, metal = (tmp_path / "summary.md").read_text().split("# Which patches")
    assert "Run on cpu" in cpu and "drop it once you require 0.32.0" in cpu
    assert "Run on metal" in metal and "0.31.3" not in metal
    reports = Report.of(start_stopgap(tmp_path, "report", "results", "--json")).document["reports"]
    assert [{row["device"] for row in each["verdicts"]} for each in reports] == [{"cpu"}, {"metal"}]
