"""The rules for imports, and the flags that earlier releases offered."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from helpers import ROOT, start_stopgap

# Each command of the first release, with its flags.
CONDITIONS = "--with --repo --config --device --model --timeout --json"
RUNNING = f"{CONDITIONS} --budget --think-start --think-end --jobs --resume --fresh --isolate"
SELECTING = f"{RUNNING} --scenario --patch --out"
FLAGS = {
    "run": f"{SELECTING} --target --served-model --may-crash --quiet",
    "list": "--config --json",
    "upgrade": SELECTING,
    "bisect": RUNNING,
    "watch": SELECTING,
    "bench": f"{CONDITIONS} --target --variant --batch --rounds --prompt-tokens --tokens --margin "
    "--processes --fail-if-slower --out",
    "hunt": f"{CONDITIONS} --target --arch --oracle --seed --examples --time-budget --patched "
    "--jobs --out",
    "audit": "--diff --repo --json",
    "new": "--config --json",
    "report": "--out --markdown --json",
    "model": "--json",
    "cache": "--all --json",
}


@pytest.mark.parametrize(
    ("file", "line", "rule"),
    [
        ("stopgap_harness/records/runs.py", "import stopgap_harness.cli", "parts below it"),
        (
            "stopgap_harness/kit/goodness_of_fit.py",
            "import stopgap_harness.targets",
            "parts below it",
        ),
        ("stopgap_harness/cli/run.py", "import stopgap_harness.kit", "runs in a target"),
        ("stopgap_harness/wire/jobs.py", "import mlx.core", "runs in a target"),
        ("stopgap_scenarios/test_stops.py", "import stopgap_harness.records", "of the host"),
        ("stopgap_scenarios/test_stops.py", "import mlx_stopgap", "of the patches"),
        ("mlx_stopgap/seed_frozen.py", "import stopgap_harness", "stand alone"),
        ("mlx_stopgap/seed_frozen.py", "from . import padding_jamba", "catalog imports it"),
    ],
)
def test_a_wrong_import_fails_the_lint(project, file, line, rule):
    source = project.folder / "source"
    with (source / file).open("a") as module:
        module.write(f"\ndef late():\n    {line}\n")
    shutil.copy(ROOT / "pyproject.toml", source)
    lint = [Path(sys.executable).with_name("lint-imports"), "--no-cache"]
    done = subprocess.run(lint, cwd=source, capture_output=True, text=True)
    assert done.returncode == 1 and f"{rule} BROKEN" in " ".join(done.stdout.split())


@pytest.mark.parametrize("command", FLAGS)
def test_every_released_flag_is_still_taken(tmp_path, command):
    words = start_stopgap(tmp_path, command, "--help").communicate()[0].split()
    assert set(FLAGS[command].split()) <= set(words)
