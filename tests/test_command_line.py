"""Calls that are answered, or refused, without running a scenario."""

import json
from pathlib import Path

import pytest

from helpers import Report, start_stopgap
from stopgap_harness.errors import NoAnswer
from stopgap_harness.project.catalog import load_catalog
from stopgap_harness.system.machine import choose_device, platform_name
from stopgap_harness.targets.releases import parse_release, unknown_release


@pytest.mark.parametrize(
    "name", ["0.31.3", "v0.31.3", "==0.31.3", "mlx-lm==0.31.3", " mlx_lm == 0.31.3 ", "0.31.3.0"]
)
def test_spellings_of_a_release(name):
    assert parse_release(name) == "0.31.3"


def test_a_short_release_is_the_pinned_one_and_a_prerelease_is_not():
    assert (parse_release("0.32"), parse_release("0.32.0rc1")) == ("0.32.0", "0.32.0rc1")


@pytest.mark.parametrize(
    ("name", "nearest"),
    [("0.31.9", "0.31.3"), ("0,31,2", "0.31.2"), ("9.9.9", "0.32.2"), ("0.30.3", "0.30.7")],
)
def test_nearest_release(name, nearest):
    assert str(unknown_release(name)).endswith(nearest)


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["-t", "0.31.9"], "0.31.3"),
        (["-t", "0.31.3; echo"], "not a release number"),
        (["-t", ""], "not a release number"),
        (["-s", "thinking-budget-oder"], "'thinking-budget-order'"),
        (["-s", "xtx-*"], "'xtc-"),
        (["-p", "xtc-row-treshold"], "'xtc-row-threshold'"),
        (["-p", "xtc-row-threshold", "-s", "sampler-order"], "cover none"),
        (["-s", "batch-row-alignment"], "with -p"),
        (["-p", "sampler-order"], "with -s"),
        (["--model", "./nowhere"], "config.json"),
        (["--think-end", "</think>"], "go with --model"),
        (["--with", "mlx-lm==0.31.3"], "with -t"),
        (["--with=--index-url x"], "is not like"),
        (["--timeout", "0"], "at least 1"),
        (["--out", "/dev/null/reports"], "cannot write reports"),
    ],
)
def test_a_wrong_call_names_its_cause(tmp_path, arguments, named):
    process = start_stopgap(tmp_path, "run", *arguments)
    stdout, stderr = process.communicate()
    assert (process.returncode, stdout) == (2, "")
    assert named in stderr and "Traceback" not in stderr


@pytest.mark.skipif(platform_name() == "darwin-arm64", reason="this machine has Metal")
def test_metal_where_there_is_none_is_no_answer(tmp_path):
    report = Report.of(start_stopgap(tmp_path, "run", "--device", "metal", "--json"))
    assert report.status == 3
    assert "Apple silicon" in report.document["error"]


@pytest.mark.skipif(platform_name() == "darwin-arm64", reason="this machine has Metal")
def test_an_error_with_no_report_leaves_one_file_to_send_and_no_credential(tmp_path):
    arguments = ("run", "--device", "metal", "-t", "http://me:s3cr3t@127.0.0.1:1/v1?key=s3cr3t")
    _, said = start_stopgap(tmp_path, *arguments, STOPGAP_CACHE_DIR=tmp_path).communicate()
    sent = Path(said.partition("send us this one file: ")[2].strip()).read_text()
    assert all(fact in sent for fact in ("Python 3.", "run --device metal", "Apple silicon"))
    assert "s3cr3t" not in sent + said


def test_choice_of_device():
    assert choose_device("auto", "darwin-arm64") == "metal"
    assert choose_device("cpu", "darwin-arm64") == "cpu"
    assert choose_device("auto", "linux-aarch64") == "cpu"
    with pytest.raises(NoAnswer, match="Rosetta"):
        choose_device("metal", "darwin-x86_64")


def test_a_patch_selects_its_scenarios_and_a_glob_selects_their_patches():
    by_patch = load_catalog().select([], ["empty-processor-slots"])
    assert {each.id for each in by_patch.scenarios} == set(by_patch.patches[0].scenarios)

    by_glob = load_catalog().select(["mixed-*", "sampler-order"], [])
    assert [each.id for each in by_glob.patches] == ["batch-row-alignment", "empty-processor-slots"]
    assert len(by_glob.scenarios) == 3


def test_list_shows_gates_links_and_scenarios(tmp_path):
    text, _ = start_stopgap(tmp_path, "list").communicate()
    listing = json.loads(start_stopgap(tmp_path, "list", "--json").communicate()[0])
    assert len(listing["patches"]) == len(load_catalog().patches)
    for patch in listing["patches"]:
        facts = [patch["id"], patch["affects"], *patch["upstream_links"], *patch["scenarios"]]
        assert all(fact in text for fact in facts)
    assert all(scenario["summary"] for scenario in listing["scenarios"])


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ('"stop-suffix"', '"stop-sufix"', "the nearest is 'stop-sufix'"),
        ('faulty_in=">=0.32.0"', 'faulty_in="0.32.0"', "test_stops.py:"),
        ('faulty_in=">=0.32.0"', "faulty_in=SOMEWHERE", "literal"),
    ],
)
def test_a_wrong_scenario_mark_is_a_wrong_configuration(project, old, new, named):
    project.edit("stopgap_scenarios/test_stops.py", old, new)
    report = project.run()
    assert report.status == 2
    assert named in report.document["error"]
