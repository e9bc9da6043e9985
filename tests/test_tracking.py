"""`stopgap upgrade`, `bisect` and `watch`."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from helpers import Report, made_up_run, start_stopgap
from mlx_stopgap._core.catalog import PATCHES
from stopgap_harness.judging.assessment import assess
from stopgap_harness.reports.markdown import to_comment, to_plain_comment
from stopgap_harness.reports.upgrades import describe_upgrade
from stopgap_harness.running.options import Options
from stopgap_harness.running.plan import Plan
from stopgap_harness.targets.names import Names
from stopgap_harness.targets.releases import PINNED
from stopgap_harness.tracking.watch import fitted
from stopgap_harness.upgrading.answer import Answer

PINS = "mlx_stopgap/_core/releases.py"


def bisect(folder, *arguments):
    return Report.of(start_stopgap(folder, "bisect", "--json", *arguments))


def test_a_fix_on_a_merged_branch_is_found_past_commits_that_cannot_be_tested(history, tmp_path):
    found = bisect(tmp_path, "xtc-batch-rows", "0.31.2", "main", "--repo", history.folder)
    fix = history.commits["Take XTC by row"]
    assert (found.status, found.document["first"], found.document["change"]) == (0, fix, "fixed")
    assert (found.document["subject"], found.document["first_release"]) == (
        "Take XTC by row",
        "0.32.0",
    )
    assert [step["outcome"] for step in found.document["steps"][:2]] == ["violated", "holds"]


def test_a_breakage_behind_an_untestable_commit_gives_a_range(history, tmp_path):
    arguments = ("stop-match-sequence", "main~2", "v0.32.0", "--repo", history.folder.as_uri())
    process = start_stopgap(tmp_path, "bisect", *arguments)
    text, _ = process.communicate()
    assert process.returncode == 3 and "stop-match-sequence broke in one of these" in text
    suspects = [
        f"  {history.commits[each]} {each}" for each in ("Break it again", "Release 0.32.0")
    ]
    assert [line for line in text.splitlines() if line.startswith(" ")] == suspects
    assert f"Stepped around {history.commits['Break it again'][:10]}: " in text
    assert "SyntaxError" in text


def test_mlx_is_bisected_and_the_gate_ends_where_the_fault_does(tmp_path):
    found = bisect(tmp_path, "seed-frozen-thread", "mlx==0.31.2", "mlx==0.32.3").document
    assert (found["change"], found["package"], found["mlx_lm"]) == ("fixed", "mlx", "0.31.3")
    assert PATCHES["seed-frozen"].gate.endswith(f"<{found['first']}")


def test_releases_are_bisected_on_one_mlx(tmp_path):
    found = bisect(tmp_path, "sampler-order", "0.30.7", "0.31.3").document
    assert (found["first"], found["change"], found["mlx"]) == ("0.31.2", "broke", "0.32.5")


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (["xtc-batch-rows", "v0.31.2", "v0.31.3"], 2, "is violated at both ends"),
        (["xtc-batch-rows", "v0.31.3", "main~1"], 3, "cannot be tested at NEW"),
        (["xtc-batch-rows", "main", "v0.31.3"], 2, "must be an ancestor"),
        (["xtc-*", "v0.31.3", "main"], 2, "name one"),
    ],
)
def test_ends_that_give_no_bisection(history, tmp_path, arguments, status, cause):
    refused = bisect(tmp_path, *arguments, "--repo", history.folder)
    assert refused.status == status and cause in refused.document["error"]


def test_upgrade(tmp_path):
    selection = ["-s", "sampler-order", "-s", "xtc-batch-rows", "-s", "stop-match-sequence"]
    process = start_stopgap(
        tmp_path, "upgrade", "0.31.3", "0.32.2", *selection, "--no-models", "--json"
    )
    report = Report.of(process)
    assert {key: report.document[key] for key in ("drop", "keep", "add", "broke")} == {
        "drop": ["batch-row-alignment", "xtc-row-threshold"],
        "keep": [],
        "add": ["stop-match-sequence"],
        "broke": ["stop-match-sequence"],
    }
    assert report.status == 0


@pytest.mark.parametrize(
    ("after", "advice"),
    [
        ((False, "holds", None, "holds"), "Drop"),
        ((True, "holds", "violated", "violated"), "It now does harm"),
        ((True, "violated", "holds", "holds"), "Keep"),
        ((True, "violated", "violated", "violated"), "Unsettled"),
        ((False, "error", None, "error"), "Unsettled"),
        ((False, "not_applicable", None, "not_applicable"), "Unsettled"),
    ],
)
def test_an_upgrade_drops_a_patch_only_if_its_fault_is_seen_to_be_gone(after, advice):
    assessment = assess(
        made_up_run({"0.32.1": (True, "violated", "holds", "holds"), "0.32.2": after})
    )
    names, moved = {"from": "0.32.1", "to": "0.32.2"}, {"mlx-lm": ("0.32.1", "0.32.2")}
    answer = Answer(Plan.of(Options()), names, moved, [], [], True, assessment)
    change = answer.patches
    assert (change.drop, change.keep) == ((["p"], []) if after[1] == "holds" else ([], ["p"]))
    sections = describe_upgrade(answer)
    text = to_comment(sections)
    assert advice in text and text.count("- `p`") == 1
    plain = to_plain_comment(sections)
    assert advice in plain and not {*"`*#\\"} & {*plain}


def test_watch_finds_releases_that_are_not_pinned(project):
    project.edit(PINS, '    "0.32.', '    # "0.32.')
    project.edit("mlx_stopgap/empty_processor_slots.py", ">=0.31.2,<0.32.0", ">=0.31.2")
    selection = ["-p", "empty-processor-slots", "-p", "stop-match-sequence"]

    report = Report.of(project.start(*selection, command="watch"))

    assert report.document["releases"][:3] == ["0.32.0", "0.32.1", "0.32.2"]
    assert report.document["can_go"]["empty-processor-slots"] == "mlx-lm>=0.32.0"
    assert report.document["gate_edits"][0]["new"] == ">=0.31.2,<0.32.0"
    assert report.document["regressed"]["stop-suffix"][0] == "0.32.0"
    assert report.status == 1


def test_watch_with_nothing_new_runs_nothing(project):
    latest = Names().target("latest").id
    project.edit(PINS, f'"{max(PINNED, key=Version)}"', f'"{latest}"')
    report = Report.of(project.start(command="watch"))
    assert (report.status, report.document["releases"]) == (0, [])
    assert not (project.folder / "reports").exists()


def test_watch_without_an_index_is_no_answer(project):
    report = Report.of(project.start(command="watch", UV_OFFLINE=1, UV_NO_CACHE=1))
    assert report.status == 3 and "package index" in report.document["error"]


@given(
    gate=st.sampled_from([">=0.2", ">=0.2,<0.4", "<0.3", ">=0.1,!=0.3"]),
    wanted=st.dictionaries(st.sampled_from(["0.1", "0.2", "0.3", "0.4", "0.5"]), st.booleans()),
)
def test_a_suggested_gate_fits_the_verdicts_and_is_stable(gate, wanted):
    on, off = ([version for version in wanted if wanted[version] is side] for side in (True, False))
    new = fitted(gate, on, off)
    assert {version: version in SpecifierSet(new) for version in wanted} == wanted
    assert fitted(new, on, off) == new
