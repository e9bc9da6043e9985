"""Runs `stopgap upgrade` on published projects, and holds each answer against what is true.

`nox -s field-trial -- [NAME]...`. It runs their code, so on Linux it leaves them only loopback.
"""

import io
import json
import os
import re
import subprocess
import sys
import tarfile
import tempfile
import time
import tomllib
import urllib.request
from collections import defaultdict
from collections.abc import Iterator
from importlib.metadata import PathDistribution
from pathlib import Path
from typing import Any

import tomlkit

from stopgap_harness.project.config import open_project
from stopgap_harness.targets import locks
from stopgap_harness.targets.git import Repository
from stopgap_harness.targets.uv import run_uv

PROJECTS = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
TO = "0.32.2"  # What is listed as true is true of this release.
MOST_LINES = 40
ONLY_LOOPBACK = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$0" "$@"']
ANY_PYTHON = ("--no-deps", "--python-version", locks.PYTHONS[1])
_FOR_AN_EXTRA = re.compile(r"""\s*(?:;|\band)\s*extra *== *["']([\w.-]+)["']$""")


def download(name: str, project: dict[str, Any], folder: Path) -> Path:
    """Its source as published. Nothing of it is built."""
    if "git" in project:
        repository = Repository.at(project["git"])
        repository.export(repository.commit(project["version"]), None, folder)
        return folder
    wanted, listing = folder / "wanted.in", folder / "pylock.toml"
    wanted.write_text(f"{name}=={project['version']}")
    run_uv("pip", "compile", wanted, *ANY_PYTHON, "--output-file", listing)
    (entry,) = tomllib.loads(listing.read_text("utf-8"))["packages"]
    if "sdist" not in entry:
        return from_its_wheel(wanted, folder / "source")
    with (
        urllib.request.urlopen(entry["sdist"]["url"]) as reply,
        tarfile.open(fileobj=io.BytesIO(reply.read())) as archive,
    ):
        archive.extractall(folder / "source", filter="data")
    return next((folder / "source").iterdir())


def from_its_wheel(wanted: Path, root: Path) -> Path:
    run_uv("pip", "install", "-r", wanted, *ANY_PYTHON, "--target", root, "--link-mode", "copy")
    record = PathDistribution(next(root.glob("*.dist-info")))
    scripts = record.entry_points.select(group="console_scripts")
    needs = defaultdict(list)
    for line in record.requires or []:
        extra = _FOR_AN_EXTRA.search(line)
        needs[extra[1] if extra else ""].append(_FOR_AN_EXTRA.sub("", line))
    table = {
        "name": record.name,
        "version": record.version,
        "dependencies": needs.pop("", []),
        "optional-dependencies": needs,
        "scripts": {each.name: each.value for each in scripts},
    }
    (root / "pyproject.toml").write_text(tomlkit.dumps({"project": table}))
    return root


def answer_for(root: Path, project: dict[str, Any], out: Path) -> tuple[str, dict[str, Any]]:
    opened = open_project(
        root / "pyproject.toml", purposes=["server"] if project.get("serve") else []
    )
    for side in opened.names(None).ends(project.get("from"), TO):
        side.ensure()
        side.code()
    ends = [*filter(None, [project.get("from"), TO])]
    serve = [f"--serve={each}" for each in project.get("serve", ())]
    command = [sys.executable, "-m", "stopgap_harness", "upgrade", *ends, f"--out={out}", *serve]
    confined = [*ONLY_LOOPBACK, *command] if sys.platform == "linux" else command
    variables = os.environ | {"UV_OFFLINE": "1"}
    done = subprocess.run(confined, cwd=root, env=variables, stdout=subprocess.PIPE, text=True)
    reports = [json.loads(each.read_text("utf-8")) for each in out.glob("*.json")]
    return done.stdout, reports[0] if reports else {}


def misses(project: dict[str, Any], screen: str, report: dict[str, Any]) -> Iterator[str]:
    if not report:
        yield "there is no answer"
        return
    items = [json.dumps(each) for each in report["todo"]]
    for words in project.get("finds", ()):
        if not any(all(word in item for word in words) for item in items):
            yield f"no item has {' and '.join(words)}"
    if project.get("nothing_from_running") and any(e["seen"] == "ran" for e in report["todo"]):
        yield "running finds what is not there"
    for name, advice in project.get("advice", {}).items():
        given = {row["advice"] for row in report["advice"] if name in " ".join(row["replaces"])}
        if given != {advice}:
            yield f"{name} should be {advice}, and is {', '.join(sorted(given)) or 'not found'}"
    if 4 * (unsure := sum(row["advice"] == "check" for row in report["advice"])) > len(
        report["advice"]
    ):
        yield f"{unsure} of {len(report['advice'])} patches are `check`"
    if (count := len(screen.splitlines())) > MOST_LINES:
        yield f"the answer takes {count} lines"


def main() -> None:
    if unknown := {*sys.argv[1:]} - PROJECTS.keys():
        sys.exit(f"{unknown.pop()} is not one of {', '.join(PROJECTS)}")
    failed = []
    for name in sys.argv[1:] or PROJECTS:
        with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as out:
            began, root = time.monotonic(), download(name, PROJECTS[name], Path(folder).resolve())
            screen, report = answer_for(root, PROJECTS[name], Path(out))
        missed = [*misses(PROJECTS[name], screen, report)]
        failed += [name] * bool(missed)
        outcome = "; ".join(missed) or "as listed"
        print(f"{screen}\n{name}, in {time.monotonic() - began:.0f} s: {outcome}\n", flush=True)
    sys.exit(f"Not as listed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
