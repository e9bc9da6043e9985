"""What the two files of rehearsal tests share."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from helpers import Report

HERE = Path(__file__).parent
not_on_a_mac = pytest.mark.skipif(sys.platform != "linux", reason="a Mac needs no stand-in")


def rehearse(folder, *arguments, **variables):
    command = [sys.executable, HERE / "rehearse.py", *arguments, "--json", "--out", folder]
    pipes = dict.fromkeys(["stdout", "stderr"], subprocess.PIPE)
    process = subprocess.Popen(command, cwd=folder, env=os.environ | variables, text=True, **pipes)
    return Report.of(process)


def assert_as_declared(report):
    errors = [row for row in report.document["results"] if row["outcome"] == "error"]
    assert (errors, report.document["actions"], report.status) == ([], [], 0)
