"""Limits, options as people type them, and text that must stay text."""

import io
import json
import shlex
from dataclasses import replace

import pytest

from helpers import ROOT, made_up_run, start_stopgap
from stopgap_harness import cli, limits
from stopgap_harness.cli.streams import Inert
from stopgap_harness.judging.assessment import assess
from stopgap_harness.reports import page
from stopgap_harness.running.options import Options
from stopgap_harness.running.plan import Plan

ENTRY = '[[tool.stopgap.patch]]\nid = "mine"\ninstall = "mine:install"\n'


def stopgap(folder, *words):
    process = start_stopgap(folder, *words, HOME=folder)
    return "".join(process.communicate()), process.returncode


def write_project(folder, entry, name="pyproject.toml"):
    (folder / "mine.py").write_text("def install(): pass\n")
    (folder / name).write_text(ENTRY + entry)


@pytest.mark.parametrize(
    ("name", "content", "command"),
    [
        ("pyproject.toml", lambda: "a = " + "[" * 2000 + "]" * 2000, "list"),
        ("pyproject.toml", lambda: "a" + ".a" * 200_000 + " = 1", "list"),
        ("pyproject.toml", lambda: "#" * 1_000_001, "list"),
        ("r.json", lambda: " " * 50_000_001, "report ."),
        ("r.json", lambda: "[" * 101 + "]" * 101, "report r.json"),
        ("config.json", lambda: "[" * 5000, "run --model ."),
        ("requirements.txt", lambda: "#" * 20_000_001, "list"),
        ("mine.py", lambda: "#" * 2_000_001, "list"),
    ],
)
def test_a_file_past_a_limit_is_refused(tmp_path, name, content, command):
    write_project(tmp_path, "feature = true\n[tool.stopgap]\nproject_requirements = true")
    (tmp_path / "model.safetensors").touch()
    (tmp_path / name).write_text(content())
    text, status = stopgap(tmp_path, *command.split())
    assert status == 2 and f"{name} is" in text and "the limit of" in text


def test_the_docs_state_each_limit():
    stated = (ROOT / "docs/command.md").read_text()
    assert all(f"| {size} MB |" in stated for size in limits.MEGABYTES.values())
    assert f"{limits.DEEPEST} levels" in stated


def test_paths_take_a_tilde_and_names_take_commas(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    parse = cli._parser().parse_args
    run = parse(["run", "--out", "~/x", "--config=~/x", "-t", "0.31.3, 0.32.2", "-t", "0,32,2"])
    paths = [run.out, run.config, *parse(["report", "~/x"]).places, parse(["model", "~/x"]).folder]
    assert {*paths, parse(["audit", "~/x", "1", "2"]).path} == {tmp_path / "x"}
    assert run.targets == ["0.31.3", "0.32.2", "0,32,2"]


@pytest.mark.parametrize(
    ("command", "hint"),
    [
        ("run -p BATCH-ROW-ALIGNMENT", "nearest is 'batch-row-alignment'"),
        ("bench --batch 1,8", "repeat the option"),
    ],
)
def test_hints(tmp_path, command, hint):
    text, status = stopgap(tmp_path, *command.split())
    assert status == 2 and hint in text


def test_a_no_break_space_is_named(tmp_path):
    write_project(tmp_path, "feature =\N{NO-BREAK SPACE}true")
    text, status = stopgap(tmp_path, "list")
    assert status == 2 and "no-break spaces" in text


def test_the_command_of_a_report_has_the_options_of_its_run(tmp_path):
    write_project(tmp_path, "feature = true", "my $x.toml")
    given = {"config": tmp_path / "my $x.toml", "timeout": 7, "compare": True, "think_end": "--x"}
    (patch,) = Plan.of(Options(patches=["mine"], model="a/b", **given)).selection.patches
    run = replace(made_up_run({"1": (True, "holds", None, None)}), patches=(patch,))
    (cell,) = page._cells(assess(run), patch)
    again = cli._parser().parse_args(shlex.split(cell.command)[1:])
    assert given.items() <= vars(again).items()


def test_no_text_becomes_a_command_of_github_actions(tmp_path):
    write_project(tmp_path, 'feature = true\nsymptom = "a\\n::error::x ##[error]y"')
    text, _ = stopgap(tmp_path, "list")
    assert "\n:\\:error::x" in text and "##[" not in text
    text, _ = stopgap(tmp_path, "list", "--json")
    assert "##[" not in text
    assert json.loads(text)["patches"][-1]["symptom"] == "a\n::error::x ##[error]y"


def test_nor_does_text_that_comes_in_pieces():
    stream = Inert(written := io.StringIO())
    for character in "a::b\r \t::c ##[d":
        stream.write(character)
    assert written.getvalue() == "a::b\r \t:\\:c ##\\u005bd"


@pytest.mark.parametrize(
    ("arms", "entry", "status"),
    [
        ((True, None, None, None), {"scenarios": ()}, 3),
        ((True, None, None, None), {"scenarios": (), "install": None, "replaces": ("m:f",)}, 0),
        ((True, "not_applicable", "not_applicable", None), {}, 3),
        ((False, "not_applicable", None, None), {}, 0),
        ((True, "not_applicable", "not_applicable", None), {"feature": True}, 3),
        ((True, "not_applicable", "error", None), {"feature": True}, 3),
    ],
)
def test_a_projects_patch_for_which_nothing_ran_is_no_answer(arms, entry, status):
    run = made_up_run({"1": arms})
    patch = replace(run.patches[0], **{"install": "mine:install"} | entry)
    assert assess(replace(run, patches=(patch,))).exit_status == status
