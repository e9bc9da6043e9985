"""Report files: writing a run, and reading stored ones."""

import re
import secrets
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from stopgap_harness import limits
from stopgap_harness.errors import UsageError
from stopgap_harness.files import write_whole
from stopgap_harness.hunt.scripts import write_files
from stopgap_harness.judging.assessment import Assessment
from stopgap_harness.records.runs import Run
from stopgap_harness.records.tracks import Track
from stopgap_harness.reports.document import from_document, from_json, to_json
from stopgap_harness.reports.junit import to_junit
from stopgap_harness.reports.markdown import to_markdown

DEFAULT_FOLDER = Path("reports", "runs")


def check_writable(folder: Path) -> None:
    """Called before a run, so that its results are not lost after it."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise UsageError(f"cannot write reports to {folder}: {error.strerror}") from error


def save(assessment: Assessment, folder: Path) -> Path:
    """Write every form under a new name, and return the Markdown file."""
    from stopgap_harness.reports.page import to_html  # Late: Jinja2 is slow to import.

    name = f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}-{secrets.token_hex(3)}"
    # The JSON first: the others can be made again from it.
    write_whole(folder / f"{name}.json", to_json(assessment).encode())
    for suffix, render in (("md", to_markdown), ("html", to_html)):
        write_whole(
            folder / f"{name}.{suffix}", render(assessment).encode(errors="backslashreplace")
        )
    write_whole(folder / f"{name}.xml", to_junit(assessment))
    report = folder / f"{name}.md"
    for number, hunt in enumerate(assessment.run.hunts):
        if hunt.findings:
            write_files(hunt.findings, hunt.origin, findings_folder(report, number))
    return report


def findings_folder(report: Path, number: int) -> Path:
    """Where the scripts and scenarios of a report's hunt go. A merged report can hold several."""
    return report.with_suffix(f".findings-{number + 1}" if number else ".findings")


def save_benchmarks(documents: Mapping[str, bytes], report: Path) -> None:
    """pytest-benchmark's own JSON, in a folder beside the report."""
    folder = report.with_suffix(".benchmarks")
    folder.mkdir()
    for number, (side, document) in enumerate(documents.items(), start=1):
        name = re.sub(r"[^A-Za-z0-9.]+", "-", side)[-60:].strip("-")
        write_whole(folder / f"{number:04}_{name}.json", document)


def load_newest(skip: Callable[[str], None]) -> Run:
    """The newest report in the default folder that can be read."""
    ours = DEFAULT_FOLDER.glob("????????T??????Z-*.json")
    troubles = []
    for file in sorted(ours, key=lambda file: file.stat().st_mtime_ns, reverse=True):
        try:
            (run,) = load([file])
        except UsageError as error:
            troubles.append(str(error))
            continue
        for trouble in troubles:
            skip(f"{trouble}. Showing the older {file.name}")
        return run
    if troubles:
        raise UsageError(f"no report in {DEFAULT_FOLDER} can be read. The newest: {troubles[0]}")
    return load([DEFAULT_FOLDER], skip)[-1]


def load(places: Sequence[Path], skip: Callable[[str], None] | None = None) -> list[Run]:
    """Read the given report files, and the ones in the given folders. Oldest first.

    A file that cannot be read is refused, or with `skip`, named to it and left out. One
    that is past a limit is always refused.
    """
    runs = []
    for place in places:
        files = [place] if place.is_file() else sorted(place.glob("*.json"))
        if not files:
            raise UsageError(f"there is no report in {place}")
        for file in files:
            try:
                runs.append(from_document(limits.read_json(file, "report")))
            except (OSError, ValueError) as error:
                if skip is None:
                    raise UsageError(f"{file} cannot be read as a report: {error}") from error
                skip(f"{file} cannot be read as a report: {error}")
    if not runs:
        raise UsageError("none of the files can be read as a report")
    return sorted(runs, key=lambda run: run.started)


def load_tracks(folder: Path) -> list[Track]:
    """Those of every report there that can be read. Oldest first."""
    runs = []
    for file in folder.glob("*.json"):
        with suppress(OSError, limits.PastLimit, RecursionError, ValueError):
            content = limits.read(file, "report")
            if b'"stage"' in content:  # Other reports are slow to read.
                runs.append(from_json(content))
    return [track for run in sorted(runs, key=lambda run: run.started) for track in run.tracks]
