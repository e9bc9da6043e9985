"""What the machine or an environment lacks is told in one line, and blamed on nobody."""

import errno
import json
import os
import re
import signal
import time

import pytest

from helpers import Report, start_stopgap, wait_until
from histories import tree_of
from stopgap_harness.cli import main
from stopgap_harness.reports import store
from stopgap_harness.running import cache, matrix
from stopgap_harness.wire.shortages import shortage_in

RELEASE = "0.32.2"
NO_INDEX = {"UV_DEFAULT_INDEX": "http://127.0.0.1:1", "UV_NO_CACHE": 1, "UV_HTTP_RETRIES": 0}


def full_disk(path, *_):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path))


def ended(process):
    printed, said = process.communicate()
    assert "send us" not in printed + said and "Traceback" not in printed + said
    return process.returncode, printed + said


@pytest.mark.parametrize("form", [[], ["--quiet"], ["--json"]])
def test_verdicts_are_printed_though_the_report_cannot_be_written(
    tmp_path, monkeypatch, capsys, form
):
    monkeypatch.setattr(store, "write_whole", full_disk)
    status = main(["run", "-t", "0.31.3", "-s", "sampler-order", "--out", str(tmp_path), *form])
    printed, said = capsys.readouterr()
    assert status == 3 and "needed" in printed and "send us" not in printed + said
    assert said.endswith(f"cannot write the report to {tmp_path}: No space left on device\n")
    assert form != ["--json"] or json.loads(printed)["exit_status"] == 3


def test_a_disk_that_fills_up_costs_only_the_targets_that_it_hits(tmp_path, monkeypatch, capsys):
    test = matrix._test
    monkeypatch.setattr(
        matrix, "_test", lambda p, t, n: test(p, t, n) if t.id == "0.31.3" else full_disk("/tmp")
    )
    status = main(["run", "-t", f"0.31.3,{RELEASE}", "-s", "sampler-order", "--out", str(tmp_path)])
    printed = capsys.readouterr().out
    assert status == 3 and "needed on 0.31.3" in printed and "send us" not in printed
    assert printed.count("No space left on device") == 1


@pytest.mark.parametrize(
    "trouble",
    [
        "raise MemoryError",
        "raise RuntimeError('[metal::malloc] Attempting to allocate 99999999999 bytes')",
        "__import__('os').kill(__import__('os').getpid(), 9)",
    ],
)
def test_a_lack_of_memory_makes_no_patch_harmful(project, trouble):
    line = "def install(edits: Edits) -> None:\n"
    wrapper = (
        "edits.wrap_method(__import__('mlx_lm').generate.__globals__['BatchGenerator'], 'next', f)"
    )
    added = f"{line}    def f(*_):\n        {trouble}\n    {wrapper}\n"
    project.edit("mlx_stopgap/batch_row_alignment.py", line, added)
    process = project.start("-t", "0.31.3", "-s", "live-processors-survive", "-s", "sampler-order")
    printed, said = process.communicate()
    report = Report(process.returncode, json.loads(printed))
    (verdict,) = report.document["verdicts"]
    assert (report.status, verdict["verdict"]) == (3, "inconclusive") and "send us" not in said
    assert "ran out of memory" in verdict["reason"]


@pytest.mark.parametrize(
    "text", ["MemoryError: planted", "[metal::malloc] Resource limit (499000) exceeded."]
)
def test_what_code_causes_is_no_shortage(text):
    assert shortage_in(text) is None


@pytest.mark.parametrize(
    "words",
    [
        ["run", "-t", "FORK"],
        ["run", "-t", "FORK", "-s", "sampler-order"],
        ["upgrade", RELEASE, "FORK", "-s", "sampler-order"],
        ["hunt", "-t", "FORK", "--arch", "llama"],
        ["init", "mine", "-t", "FORK"],
    ],
    ids=" ".join,
)
def test_a_failed_import_gives_its_real_error_once(tmp_path, words):
    fork = tree_of(RELEASE, tmp_path / "fork")
    with (fork / "mlx_lm/utils.py").open("a") as source:
        source.write("\n''.nosuchthing\n")
    (tmp_path / "mine.py").write_text("import mlx_lm")
    status, said = ended(start_stopgap(tmp_path, *(fork if w == "FORK" else w for w in words)))
    assert status == (1 if words[0] == "upgrade" else 3)  # For an upgrade, that is the finding.
    assert said.count("nosuchthing") == 1 and re.search("import mlx|stops importing", said)


@pytest.mark.parametrize(
    "words",
    [["run", "-t", RELEASE], ["watch"], ["compare", "0.31.3", RELEASE], ["bench"], ["init"]],
    ids=" ".join,
)
def test_no_index(tmp_path, words):
    status, said = ended(start_stopgap(tmp_path, *words, STOPGAP_CACHE_DIR=tmp_path, **NO_INDEX))
    assert status == 3 and sum("127.0.0.1:1" in line for line in said.splitlines()) == 1


def test_a_refused_prune(tmp_path, monkeypatch):
    monkeypatch.setenv("STOPGAP_CACHE_DIR", str(tmp_path))
    with cache.in_use():
        status, said = ended(start_stopgap(tmp_path, "cache", "prune"))
    assert (status, said) == (3, "stopgap: a run is using the cache: prune it afterwards\n")


@pytest.mark.parametrize("pause", [0, 0.01])
def test_ctrl_c_again_and_again(project, pause):
    mark = project.folder / "started"
    project.add_scenarios(
        f"@scenario('trial-hang')\ndef test():\n    open({str(mark)!r}, 'w')\n    time.sleep(600)"
    )
    process = project.start("-t", RELEASE, "-s", "trial-hang", TMPDIR=project.folder)
    wait_until(mark.exists)
    while process.poll() is None:
        process.send_signal(signal.SIGINT)
        time.sleep(pause)
    assert (process.communicate()[1], process.returncode) == ("stopgap: interrupted\n", 130)
    assert not list(project.folder.glob("stopgap-*"))
