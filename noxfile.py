"""Thin sessions over the harness. They share the one environment of scripts/tools.py."""

import json
import runpy
import subprocess
import tempfile
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

import nox

nox.needs_version = ">=2024.10.9"
nox.options.default_venv_backend = "none"

ROOT = Path(__file__).resolve().parent
RELEASES = list(runpy.run_path(str(ROOT / "patches/mlx_stopgap/_core/releases.py"))["TESTED"])
RUN_KEYS = (
    "patches",
    "scenarios",
    "results",
    "supporting_results",
    "throughput",
    "throughput_comparisons",
    "comparisons",
    "tests",
    "tracks",
)
# One more than CI has cores, since many tests wait for the package index or a time-out.
IN_PARALLEL = ("--numprocesses=3", "--dist=loadgroup")
REHEARSE = ROOT / "tests" / "mac" / "rehearse.py"

ensure_tools = runpy.run_path(str(ROOT / "scripts" / "tools.py"))["ensure_tools"]
chosen_releases: list[str] = []


@nox.session(name="scenarios-mlxlm")
def scenarios(session: nox.Session) -> None:
    """Say which patches each mlx-lm release still needs. Takes the options of `stopgap run`."""
    stopgap(session, "run", *arguments_of(session))


def choose_release(session: nox.Session) -> None:
    """The same for one release."""
    chosen_releases.append(session.name.removeprefix("scenarios-mlxlm(").removesuffix(")"))
    session.notify("summary")


# Not nox.parametrize, which would make the plain name mean seven sessions and seven reports.
for release in RELEASES:
    nox.session(name=f"scenarios-mlxlm({release})", default=False)(choose_release)


@nox.session(default=False)
def summary(session: nox.Session) -> None:
    """Run the releases that were chosen as scenarios-mlxlm(RELEASE). It follows by itself."""
    targets = [f"--target={release}" for release in chosen_releases]
    stopgap(session, "run", *targets, *arguments_of(session))


@nox.session(default=False)
def benchmarks(session: nox.Session) -> None:
    """Compare throughput, stock and patched and across releases. Takes `stopgap bench` options."""
    stopgap(session, "bench", *arguments_of(session))


@nox.session(default=False)
def tests(session: nox.Session) -> None:
    """Run this project's tests, but for the long ones. Takes the options of pytest."""
    names_tests = any(Path(word.partition("::")[0]).is_file() for word in session.posargs)
    pytest(session, *IN_PARALLEL, *(() if names_tests else ("-m", "not long")), *session.posargs)


@nox.session(name="long-tests", default=False)
def long_tests(session: nox.Session) -> None:
    """Run the tests that `tests` leaves out. Takes the options of pytest."""
    pytest(session, *IN_PARALLEL, "-m", "long", *session.posargs)


@nox.session(name="rehearse-mac", default=False)
def rehearse_mac(session: nox.Session) -> None:
    """Rehearse a Mac on Linux: all of it, or with arguments, that one `stopgap` command."""
    if session.posargs:
        session.run(ensure_tools() / "python", REHEARSE, *session.posargs, external=True)
    else:
        pytest(session, "-v", "tests/mac/test_rehearsal.py", "tests/mac/whole_rehearsal.py")


@nox.session(default=False)
def witnesses(session: nox.Session) -> None:
    """Check that a witness and a probe take each mending branch of a patch. Takes patches' ids."""
    python(session, "scripts.witnesses", *session.posargs)


@nox.session(default=False)
def edits(session: nox.Session) -> None:
    """Check that leaving out any one edit of a patch fails a scenario. Takes patches' ids."""
    python(session, "scripts.edits", *session.posargs)


@nox.session(default=False)
def fixes(session: nox.Session) -> None:
    """Check the verdict and the gate on every partial and whole fix in tests/fixes."""
    session.env["ALL_FIXES"] = "1"
    selection = "tests/test_comparisons.py", "-k", "wholly_fixed"
    pytest(session, *IN_PARALLEL, *selection, *session.posargs)


@nox.session(name="field-trial", default=False)
def field_trial(session: nox.Session) -> None:
    """Hold `stopgap upgrade` against what is true of some published projects. Takes their names."""
    python(session, "scripts.field_trial", *session.posargs)


@nox.session(name="upstream-tests", default=False)
def upstream_tests(session: nox.Session) -> None:
    """Check that mlx-lm's own tests end alike, stock and patched. Takes releases."""
    python(session, "scripts.upstream_tests", *session.posargs)


@nox.session(default=False)
def lint(session: nox.Session) -> None:
    """Run ruff on everything, and on the source strict mypy and the rules for imports."""
    tools = ensure_tools("lint")
    python(session, "ruff", "check", ".")
    python(session, "ruff", "format", "--check", ".")
    python(session, "mypy")
    session.run(tools / "lint-imports", "--no-cache", external=True)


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
        stopgap(session, "run", "--fresh", "--out", str(parts))
        target = json.loads(next(parts.glob("*.json")).read_text())["targets"][0]
        if "stand-in" in (target["device_name"] or ""):
            session.error("this was a rehearsal, whose results must not be committed")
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


@nox.session(name="refresh-patches", default=False)
def refresh_patches(session: nox.Session) -> None:
    """Write the table in docs/patches.md anew."""
    python(session, "scripts.patch_table")


@nox.session(default=False)
def measure(session: nox.Session) -> None:
    """Measure the figures of docs/measurements.md. Takes the names of some."""
    python(session, "scripts.measure", *session.posargs)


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


def pytest(session: nox.Session, *arguments: str) -> None:
    ensure_tools("test")
    python(session, "pytest", *arguments)


def python(session: nox.Session, module: str, *arguments: str) -> None:
    # After Ctrl-C, nox's default of 0.3 s is too short for the harness to clean up.
    command = [ensure_tools() / "python", "-m", module, *arguments]
    session.run(*command, external=True, log=False, interrupt_timeout=10)
