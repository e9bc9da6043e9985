"""Thin sessions over the harness. They share the one environment of scripts/tools.py."""

import argparse
import json
import runpy
import secrets
import subprocess
import tempfile
import tomllib
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

import nox

nox.needs_version = ">=2024.10.9"
nox.options.default_venv_backend = "none"

ROOT = Path(__file__).resolve().parent
RELEASES = list(tomllib.loads((ROOT / "harness/stopgap_harness/targets/pinned.toml").read_text()))
# A folder per call, so that a partial run cannot pick up an earlier one's results.
PARTS = ROOT / ".nox" / "parts" / secrets.token_hex(6)
RUN_KEYS = ("patches", "scenarios", "results", "supporting_results")

ensure_tools = runpy.run_path(str(ROOT / "scripts" / "tools.py"))["ensure_tools"]


@nox.session(name="scenarios-mlxlm")
@nox.parametrize("release", RELEASES, ids=RELEASES)
def scenarios(session: nox.Session, release: str) -> None:
    """Say which patches each mlx-lm release still needs. Takes the options of `stopgap run`."""
    session.notify("summary")
    options, rest = split_options(session)
    if options.target:
        session.skip("the targets given with -t run instead")
    stopgap(session, "run", "-t", release, *rest, "--quiet", "--out", str(PARTS))


@nox.session(default=False)
def summary(session: nox.Session) -> None:
    """Merge the releases that scenarios-mlxlm has just run. It follows by itself."""
    options, _ = split_options(session)
    if options.target:
        stopgap(session, "run", *arguments_of(session))
    elif any(PARTS.glob("*.json")):
        stopgap(session, "report", str(PARTS), "--out", options.out, *["--json"] * options.json)
    else:
        session.error("no release has left a report in this call")


@nox.session(default=False)
def benchmarks(session: nox.Session) -> None:
    """Compare throughput, stock and patched and across releases. Takes `stopgap bench` options."""
    stopgap(session, "bench", *arguments_of(session))


@nox.session(default=False)
def tests(session: nox.Session) -> None:
    """Run this project's tests. Takes the options of pytest."""
    python(session, "pytest", "--numprocesses=2", "--dist=loadfile", *session.posargs)


@nox.session(default=False)
def lint(session: nox.Session) -> None:
    """Run ruff on everything and strict mypy on the source."""
    python(session, "ruff", "check", ".")
    python(session, "ruff", "format", "--check", ".")
    python(session, "mypy")


@nox.session(name="lint-workflows", default=False)
def lint_workflows(session: nox.Session) -> None:
    """Check the GitHub Actions workflows. Needs actionlint on PATH."""
    session.run("actionlint", *map(str, ROOT.glob(".github/workflows/*.yml")), external=True)


@nox.session(name="check-locks", default=False)
def check_locks(session: nox.Session) -> None:
    """Check that every lock resolves to wheels for Apple silicon."""
    python(session, "stopgap_harness.targets.locks", "check")


@nox.session(name="refresh-locks", default=False)
def refresh_locks(session: nox.Session) -> None:
    """Resolve every pinned release anew."""
    python(session, "stopgap_harness.targets.locks", "refresh")


@nox.session(name="refresh-report", default=False)
def refresh_report(session: nox.Session) -> None:
    """Replace this platform's committed report. With `-- --keep-hunt`, do not hunt anew."""
    with tempfile.TemporaryDirectory(dir=ensure_tools().parents[1]) as folder:
        parts = Path(folder, "parts")
        stopgap(session, "run", "--out", str(parts))
        target = json.loads(next(parts.glob("*.json")).read_text())["targets"][0]
        current = ROOT / "reports" / f"{target['platform']}-{target['device']}.json"
        if "--keep-hunt" in session.posargs:
            kept = json.loads(current.read_text()) | dict.fromkeys(RUN_KEYS, ())
            (parts / "hunt.json").write_text(json.dumps(kept))
        else:
            # Status 1 is for findings that no scenario covers, which the report is to show.
            stopgap(session, "hunt", "-t", RELEASES[-1], "--out", str(parts), allowed=(0, 1))
        stopgap(session, "report", str(parts), "--out", folder)
        for suffix in (".json", ".md"):
            next(Path(folder).glob(f"*{suffix}")).replace(current.with_suffix(suffix))
        session.log(f"Moved to reports/{current.stem}.md and .json")


@nox.session(default=False)
def measure(session: nox.Session) -> None:
    """Measure the figures of docs/measurements.md. Takes the names of some."""
    python(session, "scripts.measure", *session.posargs)


def split_options(session: nox.Session) -> tuple[argparse.Namespace, list[str]]:
    """Set apart the options that concern the whole call and not one release."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("-t", "--target")
    parser.add_argument("--out", default="reports/runs")
    parser.add_argument("--json", action="store_true")
    return parser.parse_known_args(arguments_of(session))


def arguments_of(session: nox.Session) -> list[str]:
    """Targets that come before any option need no -t."""
    targets = list(takewhile(lambda word: not word.startswith("-"), session.posargs))
    return [f"--target={name}" for name in targets] + session.posargs[len(targets) :]


def stopgap(session: nox.Session, *arguments: str, allowed: tuple[int, ...] = (0,)) -> None:
    # Not session.run, which would log a failed command whole: a target's URL may hold a token.
    with subprocess.Popen(
        [ensure_tools() / "python", "-m", "stopgap_harness", *arguments]
    ) as child:
        try:
            status = child.wait()
        except KeyboardInterrupt:
            with suppress(subprocess.TimeoutExpired):
                child.wait(10)  # After Ctrl-C it is already cleaning up.
            child.terminate()
            raise
    if status not in allowed:
        session.error(f"stopgap ended with status {status}")


def python(session: nox.Session, module: str, *arguments: str) -> None:
    # After Ctrl-C, nox's default of 0.3 s is too short for the harness to clean up.
    command = [ensure_tools() / "python", "-m", module, *arguments]
    session.run(*command, external=True, log=False, interrupt_timeout=10)
