"""A user's own patches and scenarios, through `[tool.stopgap]`."""

import os
import re
import subprocess

import pytest

from helpers import PACKAGES, ROOT, Report, start_stopgap
from stopgap_harness.errors import UsageError
from stopgap_harness.project.config import load_project
from stopgap_harness.targets import sources
from stopgap_harness.targets.environments import Environment

BLOCKS = re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/your-patches.md").read_text(), re.S)
PAGE = dict(reversed(BLOCKS))  # The first of each language.


@pytest.fixture
def theirs(tmp_path):
    """The project of the docs page."""
    folder = tmp_path / "their café"
    (folder / "src/myserver").mkdir(parents=True)
    (folder / "src/myserver/compat.py").write_text(PAGE["python"])
    (folder / "pyproject.toml").write_text(PAGE["toml"])
    return folder


def add_patches(folder, patches):
    """Each is a module that patches when imported: id -> (its code, the rest of its entry)."""
    with (folder / "pyproject.toml").open("a") as config:
        for id, (code, entry) in patches.items():
            (folder / "src" / f"p_{id}.py").write_text(code)
            config.write(f'[[tool.stopgap.patch]]\nid = "{id}"\ninstall = "p_{id}"\n{entry}\n')
    return [f"--patch={id}" for id in patches]


def run(folder, *arguments):
    return Report.of(start_stopgap(folder, "run", "--json", *arguments))


def notes(report):
    return {(note["kind"], note["subject"]) for note in report.document["notes"]}


def test_the_docs_page(theirs):
    _, test, *steps = (text for _, text in BLOCKS[:6])
    (theirs / "tests").mkdir()
    (theirs / "tests/test_compat.py").write_text(test)
    (theirs / "pyproject.toml").write_text('[project]\ndependencies = ["mlx-lm==0.31.3"]\n')
    for command, printed in zip(steps[::2], steps[1::2], strict=True):
        assert printed in start_stopgap(theirs, *command.split()[1:]).communicate()[0]


def test_a_table_saved_on_windows(theirs):
    saved = b"\xef\xbb\xbf" + PAGE["toml"].replace("\n", "\r\n").encode()
    (theirs / "pyproject.toml").write_bytes(saved)
    process = start_stopgap(theirs / "src", "run", "-p", "slot-guard")
    text, _ = process.communicate()
    assert process.returncode == 0 and "drop it once you require 0.32.2" in text
    assert "tokens" not in text and "send us" not in text
    assert "slot-guard on 0.31.3: mlx_lm.generate.PromptProcessingBatch.extend\n" in text


def test_a_bad_installer_spoils_only_its_own_verdict(theirs):
    entry = 'scenarios = "mixed-processor-slots"'
    bad = {
        "raises": ("raise KeyError('oops')", entry),
        "exits": ("import os; os._exit(0)", entry),
        "hangs": ("import time; time.sleep(600)", entry),
    }
    selection = [*add_patches(theirs, bad), "-p", "slot-guard"]

    report = run(theirs, "-t", "0.31.3", "--timeout", "20", *selection)

    assert report.verdict("0.31.3", "slot-guard") == ("needed", True)
    assert report.result("mixed-processor-slots", "gated")["outcome"] == "holds"
    for id, cause in {
        "raises": "KeyError: 'oops'",
        "exits": "exited",
        "hangs": "timed out",
    }.items():
        assert report.verdict("0.31.3", id) == ("inconclusive", True)
        detail = report.result("mixed-processor-slots", "forced", patch=id)["detail"]
        assert cause in detail and f"while installing {id}" in detail


def test_what_a_reader_is_warned_of(theirs):
    twin = "from myserver.compat import *; install_slot_guard()"
    patches = {
        "idle": ("import mlx_lm", 'scenarios = "xtc-reference"'),
        "twin": (twin, 'scenarios = "mixed-processor-slots"'),
    }
    report = run(theirs, "-t", "0.31.3", *add_patches(theirs, patches), "-p", "slot-guard")
    assert notes(report) == {
        ("changed_nothing", "idle"),
        ("never_violated", "xtc-reference"),
        ("same_attribute", "slot-guard"),
    }
    assert "is not shown to be needed" in report.document["actions"][0]["message"]


def test_a_feature_is_checked_for_harm_in_the_server_too_and_is_never_droppable(theirs):
    harm = (
        "from mlx_lm import server\n"
        "original = server._make_logits_processors\n"
        "server._make_logits_processors = lambda arguments: []"
    )
    patches = {
        "kind": ("from mlx_lm import utils; utils.MODEL_REMAPPING['a'] = 'b'", "feature = true"),
        "unkind": (harm, "feature = true"),
    }
    report = run(
        theirs, "-t", "0.32.2", "-s", "server-processor-order", *add_patches(theirs, patches)
    )
    assert report.verdict("0.32.2", "kind") == ("feature", True)
    assert report.verdict("0.32.2", "unkind") == ("harmful", True)
    changes = report.document["targets"][0]["changes"]
    assert changes["kind"]["replaced"] == ["mlx_lm.utils.MODEL_REMAPPING"]
    assert changes["kind"]["added"] == []


def test_a_patch_that_upstream_has_caught_up_with_can_turn_harmful(theirs):
    code = (
        "import six\nfrom mlx_lm.models import base\n"
        "original = base.quantized_scaled_dot_product_attention\n"
        "base.quantized_scaled_dot_product_attention = lambda *a, mask, **k: "
        "original(*a, mask=None if mask is None else mask[:, None], **k)"
    )
    selection = add_patches(theirs, {"mask": (code, 'scenarios = "quantized-*"')})
    config = theirs / "pyproject.toml"
    config.write_text(config.read_text().replace("pythonpath", 'requirements = "six"\npythonpath'))

    report = Report.of(
        start_stopgap(theirs, "upgrade", "0.31.3", "0.32.2", *selection, "--no-models", "--json")
    )

    assert report.verdict("0.31.3", "mask") == ("needed", True)
    assert report.verdict("0.32.2", "mask") == ("harmful", True)
    assert (report.status, report.document["drop"]) == (1, ["mask"])


@pytest.mark.parametrize("before", [None, b"\xef\xbb\xbf# Ours.\r\n[project]\r\nname = 'x'\r\n"])
def test_what_new_writes_is_a_valid_project_and_overwrites_nothing(tmp_path, before):
    if before:
        (tmp_path / "pyproject.toml").write_bytes(before)
    statuses = [
        start_stopgap(tmp_path, "new", id).wait() for id in ("a-b", "c", "a-b", "a_b", "../d")
    ]
    assert statuses == [0, 0, 2, 2, 2]
    assert (tmp_path / "pyproject.toml").read_bytes().startswith(before or b"[tool.stopgap]")
    patches = load_project(tmp_path).catalog.patches
    assert [(patch.id, patch.scenarios) for patch in patches[-2:]] == [
        ("a-b", ("a-b",)),
        ("c", ("c",)),
    ]


def test_what_new_writes_runs_in_the_harness_and_under_plain_pytest(theirs):
    assert start_stopgap(theirs, "new", "my-fix").wait() == 0
    report = run(theirs, "-p", "my-fix")
    assert report.verdict("0.31.3", "my-fix") == ("needed", True)
    assert (report.status, report.verdict("0.32.2", "my-fix")) == (0, ("droppable", False))

    # As if mlx-stopgap were installed there, with its entry point.
    record = theirs / "site" / "mlx_stopgap-0.dist-info"
    record.mkdir(parents=True)
    plugin = "stopgap_harness.kit.plugin"
    assert f'"{plugin}" = "{plugin}"' in (ROOT / "pyproject.toml").read_text()
    (record / "entry_points.txt").write_text(f"[pytest11]\n{plugin} = {plugin}")
    (record / "METADATA").write_text("Name: mlx-stopgap\nVersion: 0")
    path = os.pathsep.join(map(str, [record.parent, *(ROOT / each.parent for each in PACKAGES)]))
    for release, summary in (("0.31.3", "Violation: tokens"), ("0.32.2", "1 passed")):
        command = [Environment(release).ensure(), "-m", "pytest", "tests"]
        variables = os.environ | {"PYTHONPATH": path}
        done = subprocess.run(command, cwd=theirs, env=variables, capture_output=True, text=True)
        assert summary in done.stdout


@pytest.mark.parametrize(
    ("old", "new", "key", "advice"),
    [
        ("targets", "target", "tool.stopgap.target", "the nearest is 'targets'"),
        ('["0.31.3", "0.32.2"]', "[0.30]", "targets", "in quotes"),
        ('["0.31.3", "0.32.2"]', "[0.31.3]", "targets", "in quotes"),
        ('"0.32.2"', '"0,32,2"', "targets", "the nearest pinned release is 0.32.2"),
        ('["src"]', '["scr"]', "pythonpath", "the nearest is 'src'"),
        ("affects", "affect", "patch[1].affect", "the nearest is 'affects'"),
        ('">=0.31.2,<0.32"', "0.31", "affects", "in quotes"),
        ('">=0.31.2,<0.32"', '"0.31.3"', "affects", "try '==0.31.3'"),
        ('">=0.31.2,<0.32"', '"=>0.31.2 <0.32"', "affects", "try '>=0.31.2,<0.32'"),
        ('">=0.31.2,<0.32"', '"v0.31.3"', "affects", "try '==0.31.3'"),
        ('">=0.31.2,<0.32"', '"mlxlm>=0.31"', "affects", "the nearest is 'mlx-lm'"),
        ('">=0.31.2,<0.32"', '["<0.31", ">=0.32"]', "affects", "one specifier"),
        ("slots", "slot", "scenarios", "the nearest is 'mixed-processor-slots'"),
        ('"slot-guard"', '"slot guard"', "id", "'slot-guard'"),
        ('"slot-guard"', '"seed-frozen"', "id", "already a patch"),
        ('id = "slot-guard"', "", "id", "is missing"),
        ("myserver.compat", "myserver.compt", "install", "the nearest is 'myserver.compat'"),
        ("myserver.compat", "mysever.compat", "install", "the nearest is 'myserver'"),
        (":install_slot", ":instal_slot", "install", "the nearest is 'install_slot_guard'"),
        ("compat:", "compat.", "install", "try 'myserver.compat:install_slot_guard'"),
        ("myserver.compat", "myserver/compat.py", "install", "try 'myserver.compat:install"),
    ],
)
def test_a_wrong_entry_names_the_file_the_key_and_a_way_out(theirs, old, new, key, advice):
    (theirs / "pyproject.toml").write_text(PAGE["toml"].replace(old, new))
    with pytest.raises(UsageError) as refusal:
        load_project(theirs)
    assert all(part in str(refusal.value) for part in ("pyproject.toml", key, advice))


@pytest.mark.parametrize(
    "name",
    [
        "Tool.stopgap",
        "tools.stopgap",
        "stopgap",
        "tool.STOPGAP",
        '"tool.stopgap"',
        "tool.stop-gap",
        "tool.stopgp",
        "tool.mlx-stopgap",
    ],
)
@pytest.mark.parametrize("count", [1, -1])
def test_a_misspelt_table_is_refused(theirs, name, count):
    (theirs / "pyproject.toml").write_text(PAGE["toml"].replace("tool.stopgap", name, count))
    with pytest.raises(UsageError, match=r"the table is called tool\.stopgap"):
        load_project(theirs)


def test_tables_that_only_mention_us_are_left_alone(theirs):
    others = '[dependency-groups]\nstopgap = []\n[tool.uv.sources]\nmlx-stopgap = {path = "."}\n'
    (theirs / "pyproject.toml").write_text(others + PAGE["toml"])
    assert load_project(theirs).catalog.patches[-1].id == "slot-guard"


def test_a_copy_of_mlx_lm_on_the_pythonpath_is_refused(theirs):
    (theirs / "src/mlx_lm").mkdir()
    (theirs / "src/mlx_lm/__init__.py").touch()
    report = run(theirs)
    assert report.status == 2 and "would hide the target's own" in report.document["error"]


@pytest.mark.parametrize(
    ("first_lines", "cause"),
    [
        ("from myserver.compat import *; install_slot_guard()", "has patched the stock arm"),
        ("import sys; sys.path.insert(0, VENDORED); import mlx_lm", "is not the target"),
    ],
)
def test_a_scenario_that_changes_what_is_tested_spoils_only_itself(theirs, first_lines, cause):
    vendored = repr(str(sources.of_release("0.32.2")))
    (theirs / "test_mine.py").write_text(
        f"{first_lines.replace('VENDORED', vendored)}\nfrom stopgap_harness import kit\n"
        "@kit.scenario('mine')\ndef test_mine(): kit.expect(1, 1)"
    )
    config = theirs / "pyproject.toml"
    config.write_text(PAGE["toml"].replace("pythonpath", 'scenarios = "test_mine.py"\npythonpath'))
    report = run(theirs, "-t", "0.31.3", "-s", "mine", "-s", "mixed-processor-slots")
    assert cause in report.result("mine")["detail"]
    assert report.verdict("0.31.3", "slot-guard") == ("needed", True)


def test_a_users_words_print_in_any_locale(theirs):
    (theirs / "pyproject.toml").write_text(PAGE["toml"] + 'symptom = "café"')
    text, _ = start_stopgap(theirs, "list", PYTHONIOENCODING="ascii").communicate()
    assert "caf\\xe9" in text


def test_a_users_patch_that_names_our_scenarios_is_compared_on_our_inputs(theirs):
    harm = (
        "from myserver.compat import *; install_slot_guard()\n"
        "guarded = PromptProcessingBatch.extend\n"
        "def extend(self, batch):\n"
        "    guarded(self, batch)\n"
        "    self.samplers = [None] * len(self.uids)\n"
        "PromptProcessingBatch.extend = extend"
    )
    selection = add_patches(theirs, {"rough": (harm, 'scenarios = "mixed-processor-slots"')})
    report = run(theirs, "-t", "0.31.3", *selection)
    assert report.result("mixed-processor-slots", "forced")["outcome"] == "holds"
    assert report.verdict("0.31.3", "rough") == ("harmful", True)


def test_a_parametrised_scenario_is_violated_if_one_case_is(theirs):
    (theirs / "test_mine.py").write_text(
        "import pytest\nfrom stopgap_harness import kit\n@pytest.mark.parametrize('n', [1, 2, 3])\n"
        "@kit.scenario('mine')\ndef test_mine(n): kit.expect(n % 2, 1)"
    )
    config = theirs / "pyproject.toml"
    config.write_text(PAGE["toml"].replace("pythonpath", 'scenarios = "test_mine.py"\npythonpath'))
    report = run(theirs, "-t", "0.32.2", "-s", "mine")
    assert report.result("mine")["detail"] == "[2] value: expected 1, observed 0"
    assert "faulty_in, in test_mine.py" in report.document["actions"][0]["message"]
