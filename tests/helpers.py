import json
import os
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from stopgap_harness.records.catalog import PatchInfo, ScenarioInfo
from stopgap_harness.records.runs import Result, Run
from stopgap_harness.records.targets import Target
from stopgap_harness.targets.uv import run_uv

ROOT = Path(__file__).resolve().parent.parent
SHORTCUTS = ROOT / "tests" / "shortcuts"
PACKAGES = [
    Path("patches/mlx_stopgap"),
    Path("harness/stopgap_harness"),
    Path("scenarios/stopgap_scenarios"),
]


@dataclass
class Report:
    """What `stopgap run --json` answered."""

    status: int
    document: dict

    @classmethod
    def of(cls, process):
        stdout, stderr = process.communicate(timeout=3600)
        print(stderr)
        return cls(process.returncode, json.loads(stdout))

    def verdict(self, target, patch):
        (row,) = self._where("verdicts", target=target, patch=patch)
        return row["verdict"], row["gate"]

    def result(self, scenario, arm="stock", **more):
        (row,) = self._where("results", scenario=scenario, arm=arm, **more)
        return row

    def action_kinds(self):
        return {action["kind"] for action in self.document["actions"]}

    def _where(self, key, **wanted):
        return [row for row in self.document[key] if wanted.items() <= row.items()]


def start_stopgap(folder, *arguments, **variables):
    """With SHARED_FORKS="", the command starts its own fork servers, as it does for a user."""
    return subprocess.Popen(
        [sys.executable, SHORTCUTS / "shared_forks.py", *map(str, arguments)],
        cwd=folder,
        env=os.environ | {name: str(value) for name, value in variables.items()},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        # A test run in the background inherits an ignored SIGINT, and would pass that on.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


@dataclass
class Project:
    folder: Path

    def edit(self, file, old, new):
        path = self.folder / "source" / file
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))

    def add_scenarios(self, source, name="test_trial.py"):
        imports = "import os, sys, time, pytest\nfrom stopgap_harness.kit import *\n"
        (self.folder / "source" / "stopgap_scenarios" / name).write_text(imports + source)

    def start(self, *arguments, command="run", **variables):
        source = self.folder / "source"
        return start_stopgap(
            self.folder, command, "--json", *arguments, PYTHONPATH=source, **variables
        )

    def run(self, *arguments, **variables):
        return Report.of(self.start(*arguments, **variables))


def wait_until(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True)
    return bool(state.stdout.strip()) and not state.stdout.strip().startswith("Z")


def made_up_run(releases, faulty_in=None, covered=True, detail="", device="cpu", extras=()):
    """A run of patch `p` and scenario `s`, for the code that only reads results.

    `releases` maps a release to (gate on, stock, forced, gated); None is an arm not run.
    """
    results = [
        Result(release, "s", arm, patch, outcome, detail, log=detail)
        for release, (_, *outcomes) in releases.items()
        for (arm, patch), outcome in zip(
            [("stock", None), ("forced", "p"), ("gated", None)], outcomes, strict=True
        )
        if outcome
    ]
    return Run(
        started="2026-01-01T00:00:00.000+00:00",
        model=None,
        targets=tuple(
            Target(release, release, device, "linux-x86_64", ("p",) if gate else (), extras)
            for release, (gate, *_) in releases.items()
        ),
        patches=(PatchInfo("p", "", "<1", "fixed", (), ("s",)),) if covered else (),
        scenarios=(ScenarioInfo("s", "", faulty_in, "test_s.py"),),
        results=tuple(results),
    )


def files_in(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def needs(*requirements, name="shop", python=">=3.11"):
    """A pyproject.toml, whose requirements begin on line 6."""
    lines = "".join(f'    "{each}",\n' for each in requirements)
    head = f'[project]\nname = "{name}"\nversion = "1.2"\nrequires-python = "{python}"\n'
    return f"{head}dependencies = [\n{lines}]\n"


def uv_lock(folder):
    run_uv("lock", "--directory", folder, "--python", sys.executable)
