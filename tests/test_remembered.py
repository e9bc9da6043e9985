"""Results are reused, and never hide a change. Each edit is made in a copy, after a run."""

import json
import os
import sys

import pytest

from histories import tree_of
from stopgap_harness.files import cache_folder
from stopgap_harness.running.spawning import kind_of

RELEASE, PATCH, SCENARIO = "0.31.3", "xtc-row-threshold", "xtc-batch-rows"
ONE = ("-t", RELEASE, "-s", SCENARIO)
NEEDED = {"stock": "violated", "forced": "holds", "gated": "holds"}
UNMENDED = dict.fromkeys(NEEDED, "violated")
NO_FAULT = dict.fromkeys(NEEDED, "holds")
EDITS = {
    "a patch": (
        ("mlx_stopgap/xtc_row_threshold.py", "logits.size <= logits.shape[-1]", "True"),
        UNMENDED,
    ),
    "a helper of the patch": (
        ("mlx_stopgap/_shared/compiling.py", "return (source_of(", "return args[0] or (source_of("),
        NEEDED | {"forced": "error", "gated": "error"},
    ),
    "the gate": (
        ("mlx_stopgap/xtc_row_threshold.py", ",<0.32.0", ",<0.31.3"),
        NEEDED | {"gated": "violated"},
    ),
    "a scenario": (
        (
            "stopgap_scenarios/test_xtc_rules.py",
            "expect(kept, [[2, 3, 4], [1, 3, 4]]",
            "expect(1, 1",
        ),
        NO_FAULT,
    ),
    "the kit": (
        ("stopgap_harness/kit/checks.py", "if observed != expected:", "if False:"),
        NO_FAULT,
    ),
}


def outcomes(report):
    return {row["arm"]: row["outcome"] for row in report.document["results"]}


def reused(report):
    return report.document["reused"]


def counting(project, body="expect(1, 1)", options=""):
    """Adds the scenario `counted`. Its function says how often that has run, in all arms."""
    runs = project.folder / "runs"
    project.add_scenarios(f"""
@scenario("counted"{options})
def test_counted():
    with open({str(runs)!r}, "a") as file:
        file.write(".")
    {body}
""")
    return lambda: len(runs.read_text())


@pytest.mark.parametrize("what", EDITS)
def test_an_edit_is_never_hidden(project, what):
    edit, after = EDITS[what]
    project.run(*ONE)
    before = project.run(*ONE)
    assert (outcomes(before), reused(before)) == (NEEDED, 3)
    project.edit(*edit)
    assert outcomes(project.run(*ONE)) == after


def test_an_edit_to_a_patch_is_not_hidden_from_generated_inputs(project):
    arguments = ("-t", "0.32.2", "-p", PATCH)
    assert project.run(*arguments).verdict("0.32.2", PATCH) == ("droppable", False)
    # No scenario has a batch of three dimensions.
    spoiled = "        if logits.ndim > 2:\n            raise ValueError\n        if may_compile:"
    project.edit("mlx_stopgap/xtc_row_threshold.py", "        if may_compile:", spoiled)
    (comparison,) = project.run(*arguments).document["comparisons"]
    assert comparison["differences"]


def test_an_edit_to_another_patch_or_to_the_reports_voids_only_what_it_could_change(project):
    project.run(*ONE)
    project.edit("stopgap_harness/reports/sections.py", "\nfrom ", "\n\nfrom ")
    assert reused(project.run(*ONE)) == 3
    project.edit("mlx_stopgap/seed_frozen.py", "\nPATCH =", f"\n# {project.folder}\nPATCH =")
    assert reused(project.run(*ONE)) == 2  # The gated arm has every patch.


def test_fresh_or_another_variable_of_mlx_runs_it_again(project):
    runs, arguments = counting(project), ("-t", RELEASE, "-s", "counted")
    counts = []
    for more, variables in [((), {}), ((), {}), (["--fresh"], {}), ((), {"MLX_ANYTHING": 1})]:
        report = project.run(*arguments, *more, **variables)
        counts.append((runs(), reused(report)))
    assert counts == [(2, 0), (2, 2), (4, 0), (6, 0)]


@pytest.mark.parametrize(
    ("body", "options"),
    [("raise KeyError", ""), ("expect(1, 1)", ", may_fail_in={'cpu': '>0', 'metal': '>0'}")],
)
def test_an_error_or_a_matter_of_chance_is_run_again(project, body, options):
    runs = counting(project, body, options)
    project.run("-t", RELEASE, "-s", "counted")
    once = runs()
    assert (reused(project.run("-t", RELEASE, "-s", "counted")), runs()) == (0, 2 * once)


def test_a_fork_is_run_again(project, tmp_path):
    runs, fork = counting(project), tree_of(RELEASE, tmp_path / "fork")
    project.run("-t", fork, "-s", "counted")
    once = runs()
    assert (reused(project.run("-t", fork, "-s", "counted")), runs()) == (0, 2 * once)


def test_a_projects_own_patch_is_run_again(project):
    """It may read any file, so no digest could cover it."""
    (project.folder / "pyproject.toml").write_text(
        "[[tool.stopgap.patch]]\nid = 'mine'\ninstall = 'mine'\nscenarios = ['xtc-batch-rows']\n"
    )
    (project.folder / "mine.py").write_text(
        "import mlx_stopgap, pathlib\n"
        "if pathlib.Path(__file__).with_name('on').exists():\n"
        f"    mlx_stopgap.apply(only=[{PATCH!r}])\n"
    )
    (project.folder / "on").touch()
    assert project.run(*ONE, "-p", "mine").verdict(RELEASE, "mine")[0] == "needed"
    (project.folder / "on").unlink()
    assert project.run(*ONE, "-p", "mine").verdict(RELEASE, "mine")[0] == "ineffective"


@pytest.mark.parametrize("damage", ["", '{"remembered": {"results": {"counted": 1}}}', "[]"])
def test_a_damaged_entry_is_run_again(project, damage):
    mark = json.dumps(str(project.folder))
    runs = counting(project, f"violation({mark})")
    first = project.run("-t", RELEASE, "-s", "counted")
    for file in (cache_folder("results") / RELEASE).glob("[!.]*"):
        if mark in file.read_text():
            file.write_text(damage)
    assert (outcomes(project.run("-t", RELEASE, "-s", "counted")), runs()) == (outcomes(first), 4)


@pytest.mark.parametrize("mishap", ["raise RuntimeError('no device')", "os.abort()"])
def test_a_side_that_did_not_start_lets_no_patch_go_and_is_run_again(project, mishap):
    (flag := project.folder / "flag").touch()
    condition = f"job.patch and job.work.kind == 'inputs' and os.path.exists({str(flag)!r})"
    start = "        events.send(facts=_facts(job))\n"
    spoiled = f"{start}        if {condition}:\n            {mishap}\n"
    project.edit("stopgap_harness/worker/session.py", start, spoiled)
    arguments = ("-t", "0.32.2", "-p", PATCH)
    assert project.run(*arguments).verdict("0.32.2", PATCH)[0] == "inconclusive"
    flag.unlink()
    assert project.run(*arguments).verdict("0.32.2", PATCH)[0] == "droppable"


def test_an_edited_environment_shares_no_fork_server(tmp_path):
    """Its packages would run in another's workers, and be remembered as that one's."""
    for name, written in {"one": 1, "alike": 2, "edited": 4}.items():
        (tmp_path / name / "lib").mkdir(parents=True)
        (tmp_path / name / "bin").mkdir()
        (tmp_path / name / "bin/python").symlink_to(sys.executable)
        for file, when in {"lib/a.py": written, "requirements.txt": 1, "ready": 3}.items():
            (tmp_path / name / file).touch()
            os.utime(tmp_path / name / file, (when, when))
    one, alike, edited = (kind_of(tmp_path / n / "bin/python") for n in ("one", "alike", "edited"))
    assert one == alike != edited
