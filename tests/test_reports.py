import json
import os
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from helpers import ROOT, Report, made_up_run, start_stopgap
from stopgap_harness.errors import UsageError
from stopgap_harness.files import write_whole
from stopgap_harness.judging.assessment import assess
from stopgap_harness.project.catalog import load_catalog
from stopgap_harness.reports import advice, document, store, terminal
from stopgap_harness.reports.markdown import to_markdown
from stopgap_harness.reports.merging import merge
from stopgap_harness.targets.releases import PINNED

NEEDED = (True, "violated", "holds", "holds")
FIXED = (False, "holds", None, "holds")
BROKEN = (False, "error", None, "error")


@pytest.mark.parametrize(
    ("arms", "sentence"),
    [
        ([NEEDED, NEEDED, FIXED], "p: needed on 1 and 2; drop it once you require 3."),
        ([FIXED, NEEDED], "p: needed on 2; keep it."),
        ([FIXED], "p: not needed on 1."),
        ([(False, "not_applicable", None, None)], "p: does not apply to 1."),
        ([(True, "violated", "violated", None)], "p: ineffective on 1."),
        (
            [NEEDED, FIXED, BROKEN],
            "p: needed on 1; not needed on 2; no answer on 3 (s ended in an error on stock).",
        ),
    ],
)
def test_one_sentence_per_patch(arms, sentence):
    run = made_up_run({str(number): each for number, each in enumerate(arms, 1)})
    assert advice.sentence(assess(run), "p") == sentence


@given(st.text())
def test_a_run_survives_json(detail):
    run = made_up_run({"1": NEEDED, "2": BROKEN}, "<2", detail=detail)
    assert document.from_json(document.to_json(assess(run)).encode()) == run


def test_text_from_a_log_stays_text(capsys):
    hostile = "<script>x</script> [a](b) | [bold]\x1b[2J\n```\n# title"
    assessment = assess(made_up_run({"1": BROKEN}, detail=hostile))

    html = MarkdownIt("commonmark").enable("table").render(to_markdown(assessment))
    terminal.show_assessment(assessment)

    assert "&lt;script&gt;" in html
    assert not any(markup in html for markup in ("<script>", "<a ", "<h1>title"))
    printed = capsys.readouterr().out
    assert "[bold]\\x1b[2J" in printed and "\x1b[2J" not in printed


def test_a_narrow_terminal_continues_the_table_and_cuts_nothing(capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("COLUMNS", "45")
    terminal.show_assessment(assess(made_up_run({f"0.{n}.0": FIXED for n in range(6)})))
    printed = capsys.readouterr().out.partition("What each")[0]
    assert (printed.count("droppable"), printed.count("patch (* gate on)")) == (6, 3)


def test_merging_takes_each_result_from_its_newest_run():
    runs = [made_up_run({"1": NEEDED, "2": BROKEN}), made_up_run({"2": FIXED})]
    assert assess(merge(runs, print)).advice["p"].drop_from == "2"


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        (made_up_run({"2": FIXED}, device="metal"), "cannot mix runs on cpu .* and on metal"),
        (replace(made_up_run({"2": FIXED}), model="some/model"), "some/model"),
        (made_up_run({"2": FIXED}, extras=("mlx==1",)), "mlx==1"),
    ],
)
def test_unlike_runs_are_not_merged(other, cause):
    with pytest.raises(UsageError, match=cause):
        merge([made_up_run({"1": NEEDED}), other], print)


@pytest.mark.parametrize("content", [b"", b"[]", b'{"schema": 2}', b'{"schema": 1}', b"\xff{"])
def test_an_unreadable_report_is_named(tmp_path, content):
    (tmp_path / "damaged.json").write_bytes(content)
    with pytest.raises(UsageError, match=r"damaged\.json"):
        store.load([tmp_path])


def test_saving_overwrites_nothing(tmp_path):
    assessment = assess(made_up_run({"1": NEEDED}))
    store.save(assessment, tmp_path)
    store.save(assessment, tmp_path)
    assert sorted(file.suffix for file in tmp_path.iterdir()) == sorted(
        [".json", ".md", ".html", ".xml"] * 2
    )


def test_an_interrupted_write_leaves_no_file(tmp_path, monkeypatch):
    def interrupt(draft, path):
        raise KeyboardInterrupt

    monkeypatch.setattr("pathlib.Path.replace", interrupt)
    with pytest.raises(KeyboardInterrupt):
        write_whole(tmp_path / "report.json", b"whole")
    assert not list(tmp_path.iterdir())


def is_within(old, new):
    if isinstance(old, dict):
        return all(key in new and is_within(value, new[key]) for key, value in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(map(is_within, old, new))
    return old == new


@pytest.mark.parametrize("name", ["schema-1", "report-f40f7a3", "report-1028c3b", "report-a57f8f0"])
def test_a_report_of_an_earlier_release_opens_whole(tmp_path, name):
    file = ROOT / "tests" / "stored" / f"{name}.json"
    report = Report.of(start_stopgap(tmp_path, "report", "--json", "--out", ".", file))
    stored = json.loads(file.read_text())
    assert report.status == 0 and "skipped" not in report.document
    for patch in stored["patches"] if name != "schema-1" else ():
        del patch["drop_from"]  # These copies keep two releases, and it was worked out from all.
        patch.pop("drop_when", None)
    for key in stored.keys() - {"verdicts", "notes"}:
        assert is_within(stored[key], report.document[key]), key
    for row in stored["verdicts"]:
        assert report.verdict(row["target"], row["patch"]) == (row["verdict"], row["gate"])


def test_the_committed_report_is_current():
    (run,) = store.load([ROOT / "reports" / "linux-x86_64-cpu.json"])
    catalog = load_catalog()
    hint = "run `nox -s refresh-report`"
    assert (run.patches, run.scenarios) == (catalog.patches, catalog.scenarios), hint
    assert {target.mlx_lm: target.mlx for target in run.targets} == PINNED, hint
    *_, newest = PINNED
    assert [(hunt.target, hunt.incomplete) for hunt in run.hunts] == [(newest, False)], hint


def test_no_committed_report_is_a_rehearsal():
    assert not [run for run in store.load([ROOT / "reports"]) if run.is_rehearsal]


def test_with_the_newest_report_damaged_the_one_before_it_is_shown(tmp_path):
    (folder := tmp_path / "reports" / "runs").mkdir(parents=True)
    sound = store.save(assess(made_up_run({"1": NEEDED}, "==1")), folder).with_suffix(".json")
    os.utime(sound, (0, 0))
    (folder / "20990101T000000Z-abcdef.json").write_text('{"schema": 1, "targ')

    text, complaint = start_stopgap(tmp_path, "report").communicate()
    assert "p: needed on 1; keep it." in text
    assert "abcdef.json cannot be read" in complaint and sound.name in complaint

    sound.write_text("")
    assert (
        "no report in reports/runs can be read" in start_stopgap(tmp_path, "report").stderr.read()
    )
