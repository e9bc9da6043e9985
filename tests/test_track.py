"""`stopgap track` and `show`, on a repository whose pull requests we write."""

import re
import shlex
import subprocess
from dataclasses import replace
from unittest.mock import Mock

import pytest

from helpers import Report, made_up_run, start_stopgap
from histories import Repository
from stopgap_harness.records.tracks import Candidate, Track
from stopgap_harness.targets import git
from stopgap_harness.tracking.advice import since
from stopgap_harness.tracking.candidates import candidates_for
from stopgap_harness.tracking.diffs import Diffs

pytestmark = pytest.mark.xdist_group("track")  # One process, so that its fixtures are made once.

FILE = "mlx_lm/sample_utils.py"
SHARED, BY_ROW = "mx.inf).min()", "mx.inf).min(axis=-1, keepdims=True)"
HALF = "mx.inf).min(axis=-1 if logits.ndim == 2 else None, keepdims=True)"
TRAP = "import pathlib; pathlib.Path({!r}).touch()\n"
CONFIG = """
[[tool.stopgap.patch]]
id = "rows"
install = "rows:install"
scenarios = ["xtc-batch-rows"]
links = ["https://github.com/ml-explore/mlx-lm/pull/2"]
"""
PATCH = """
import mlx.core as mx
from mlx_lm import sample_utils

def by_row(logits, chance, threshold, spared):
    if not (0 <= threshold <= 0.5 and 0 <= chance <= 1):
        raise ValueError("XTC does not take that")
    probs = mx.softmax(logits, -1)
    removed = probs > mx.where(probs > threshold, probs, mx.inf).min(axis=-1, keepdims=True)
    if spared:
        removed[..., spared] = False
    return mx.where(removed & (mx.random.uniform(0, 1) <= chance), -mx.inf, logits)

def install():
    sample_utils.apply_xtc = by_row
"""


class Fork(Repository):
    """0.31.3, which has had XTC's fault since its second commit."""

    def __init__(self, folder):
        super().__init__(folder)
        self.marker = folder.with_name("code ran")
        self.edit_release("0.31.3", FILE, SHARED, BY_ROW)
        self.before = self.git("rev-parse", "HEAD")
        self.edit("Share the cut-off (#6)", BY_ROW, SHARED)
        self.git("tag", "v1.0")
        self.pull(
            1, lambda: self.edit("Reword", "def apply_xtc(", "def apply_xtc(  #"), self.before
        )
        self.pull(2, lambda: self.change("Linked", "README.md", "words"))
        self.pull(3, lambda: self.edit("Beside", "def apply_top_k(", "def apply_top_k(  #"))
        self.pull(4, lambda: self.edit("Half", SHARED, HALF))
        self.pull(5, lambda: self.edit("Broken", SHARED, SHARED + " ("))
        self.pull(6, self._fix_with_a_trap)  # An older commit has its number too.
        self.pull(7, lambda: self.edit("Squashed", "def apply_xtc(", "def apply_xtc(  #"))
        self.change("Squashed (#7)", "NEWS", "words")

    def edit(self, subject, old, new):
        text = (self.folder / FILE).read_text()
        assert text.count(old) == 1
        self.change(subject, FILE, text.replace(old, new))
        return self.commits[subject]

    def pull(self, number, commit, base="main"):
        self.git("switch", "--quiet", "--detach", base)
        commit()
        self.git("update-ref", f"refs/pull/{number}/head", "HEAD")
        self.git("switch", "--quiet", "main")

    def _fix_with_a_trap(self):
        self.edit("Whole", SHARED, BY_ROW)
        self.edit("Trap", "import math\n", "import math\n" + TRAP.format(str(self.marker)))


@pytest.fixture(scope="module")
def story(tmp_path_factory):
    """What a project's owner is told as the fix makes its way. The runs share their reports."""
    project, fork = tmp_path_factory.mktemp("server"), Fork(tmp_path_factory.mktemp("up") / "lm")
    (project / "pyproject.toml").write_text(CONFIG)
    (project / "rows.py").write_text(PATCH)
    told = {"fork": fork, "project": project}

    def track(name, *options):
        arguments = ["track", "-p", "rows", "--repo", fork.folder, "--json", *options]
        report = Report.of(start_stopgap(project, *arguments))
        (told[name],) = report.document["patches"]
        told[name] |= {"status": report.status, "code_ran": fork.marker.exists()}

    track("listed")
    track("tried", "--try-prs")
    fork.edit("Fix", SHARED, BY_ROW)
    fork.edit("Revert", BY_ROW, SHARED)
    track("reverted")
    fork.edit("Fix again", SHARED, BY_ROW)
    fork.change("Later", "README.md", "more")
    track("merged")
    fork.git("tag", "v1.1")
    fork.git("tag", "v1.2")
    track("released")
    fork.edit("Regress", BY_ROW, SHARED)
    track("regressed")
    fork.change("Break", "mlx_lm/utils.py", "import")
    fork.git("tag", "v1.3")
    track("broken")
    return told


def test_candidates_are_linked_or_touch_the_function_and_do_not_run_unasked(story):
    listed = story["listed"]
    found = {each["pr"]: (each["found_by"], each["fixes"]) for each in listed["candidates"]}
    assert found == dict.fromkeys([6, 5, 4, 1], (["diff"], None)) | {2: (["link"], None)}
    assert (listed["stage"], listed["fixed_in"], listed["code_ran"]) == ("unfixed", None, False)


def test_a_linked_pull_request_that_was_squashed_is_not_proposed(tmp_path):
    repository = git.Repository.at(str(Fork(tmp_path / "lm").folder))
    fault = Mock(links=["https://github.com/ml-explore/mlx-lm/pull/7"])
    (merged,) = candidates_for({fault: []}, repository, "main")[fault]
    assert (merged.fixes, merged.why) == (False, "the default branch already has it")


def test_only_a_whole_fix_counts_as_proposed(story):
    tried = story["tried"]
    by_number = {each["pr"]: each for each in tried["candidates"]}
    assert [(n, each["fixes"]) for n, each in by_number.items()] == [
        (6, True),
        *((n, False) for n in (5, 4, 2, 1)),
    ]
    assert len(by_number[4]["input"]["shape"]) == 2
    assert "SyntaxError" in by_number[5]["why"] and "before the fault" in by_number[1]["why"]
    assert (tried["stage"], tried["fixed_in"], tried["code_ran"]) == ("proposed", None, True)
    assert "pull request 6" in tried["advice"] and tried["changed"] == "from unfixed to proposed"


def test_a_reverted_fix_does_not_count_and_the_one_that_stays_is_named(story):
    assert story["reverted"]["stage"] == "unfixed"
    merged = story["merged"]
    assert (merged["stage"], merged["fixed_in"]) == ("on_main", story["fork"].commits["Fix again"])
    assert merged["advice"].startswith("Keep it")


def test_only_a_release_whose_fix_still_stands_lets_the_patch_go(story):
    released, regressed = story["released"], story["regressed"]
    assert (released["stage"], released["fixed_in"], released["status"]) == ("released", "1.1", 0)
    assert released["advice"] == "Require mlx-lm>=1.1, then delete install from rows.py."
    assert (regressed["drop_when"], regressed["changed"]) == (None, "it can no longer go")
    assert regressed["advice"] == "Keep it: the fault is back on the default branch."


def test_a_release_that_cannot_be_imported_is_unknown(story):
    assert (story["broken"]["stage"], story["broken"]["status"]) == ("unknown", 3)


def test_the_stored_runs_give_the_whole_way(story):
    stages = ["unfixed", "proposed", "unfixed", "on_main", "released", "unknown"]
    assert [each["stage"] for each in story["broken"]["way"]] == stages
    text, _ = start_stopgap(story["project"], "report", "reports/runs", "--markdown").communicate()
    assert re.findall(r"([a-z\\_]+) \(\d{4}-", text) == [s.replace("_", "\\_") for s in stages]


def test_with_no_network_it_says_so_and_uses_what_it_has(story, tmp_path):
    """And a fault that has no patch is followed too."""
    remote = tmp_path / "remote"
    subprocess.run(["git", "clone", "-q", "--mirror", story["fork"].folder, remote], check=True)
    subprocess.run(["git", "-C", remote, "tag", "-d", "v1.1", "v1.2", "v1.3"], check=True)
    subprocess.run(["git", "-C", remote, "update-ref", "HEAD", "v1.0"], check=True)
    arguments = ["track", "-p", "quantized-batch-mask", "--repo", remote.as_uri()]
    online, _ = start_stopgap(tmp_path, *arguments).communicate()
    remote.rename(tmp_path / "gone")
    offline, _ = start_stopgap(tmp_path, *arguments).communicate()
    assert "unfixed" in online and "unfixed" in offline
    assert "cannot fetch" in offline and "cannot fetch" not in online


def test_the_advice_names_the_package_that_did_it(story, tmp_path):
    arguments = ["track", "-p", "seed-frozen-thread", "--repo", story["fork"].folder, "--json"]
    (track,) = Report.of(start_stopgap(tmp_path, *arguments)).document["patches"]
    assert (track["fixed_in"], track["advice"]) == ("0.32.0", "Require mlx>=0.32.1.")


@pytest.mark.parametrize(
    ("new", "touched"),
    [
        ("def f():\n    a\n    b\n\nclass C:\n    def g():\n        a\n", {"f"}),
        ("def f():\n    a\nb\n\nclass C:\n    def g():\n        a\n", set()),
        ("def f():\n    a\n\nclass C:\n    def g():\n        b\n", {"C", "C.g"}),
        ("def f():\n    a\n\nclass C:\n    def g():\n        a\n    def h(): b\n", {"C"}),
        ("class C:\n    def g():\n        a\n", {"f"}),
    ],
)
def test_a_diff_touches_a_function_only_inside_it(tmp_path, new, touched):
    made = Repository(tmp_path)
    (tmp_path / "mlx_lm").mkdir()
    made.change("Old", "mlx_lm/m.py", "def f():\n    a\n\nclass C:\n    def g():\n        a\n")
    made.change("New", "mlx_lm/m.py", new)
    names = Diffs(git.Repository.at(str(tmp_path))).touched("HEAD^", "HEAD")
    assert names == {"mlx_lm.m", *(f"mlx_lm.m.{name}" for name in touched)}


def test_news_of_pull_requests():
    def track(*heads):
        return Track("p", "unfixed", None, tuple(Candidate(n, None, h, ()) for n, h in heads))

    run = replace(made_up_run({}), tracks=(track((3, "c"), (2, "x"), (1, "a")),))
    (now,) = since([track((2, "b"), (1, "a"))], run).tracks
    assert now.changed == "new pull requests: 3; with new commits: 2"


def test_a_report_for_upstream_has_a_command_that_shows_the_fault(tmp_path):
    targets = [f"--target={each}" for each in ("0.31.1", "0.31.2", "0.32.0")]
    text, _ = start_stopgap(tmp_path, "show", "sampler-order", "--markdown", *targets).communicate()
    for words in ("mlx-lm 0.31.2, mlx 0.31.1", "First bad release: 0.31.2.", "def test_sampler_"):
        assert words in text
    assert "expected: (7, 7, 7, 7, 7)\nactual:   (7, 8, 9, 10, 11)" in text
    (command,) = re.findall(r"```sh\n(.*)\n```", text)
    printed, _ = start_stopgap(tmp_path, *shlex.split(command)[1:]).communicate()
    assert "observed (7, 8, 9, 10, 11)" in printed


def test_show_tells_what_a_patch_replaces(tmp_path):
    text, _ = start_stopgap(tmp_path, "show", "empty-processor-slots", "-t", "0.31.3").communicate()
    for words in ("Gate: mlx-lm>=0.31.2,<0.32.0", "PromptProcessingBatch.extend", "issues/1472"):
        assert words in text
    assert "0.31.3 (mlx 0.31.2): needed: mixed-processor-slots: generation died" in text
