"""Report files: writing a run, and reading and merging stored ones."""

import re
import secrets
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import TypeVar

from stopgap_harness.errors import UsageError
from stopgap_harness.files import write_whole
from stopgap_harness.hunt.scripts import write_files
from stopgap_harness.judging.assessment import Assessment
from stopgap_harness.records.benchmarks import Throughput, ThroughputComparison
from stopgap_harness.records.comparisons import InputComparison
from stopgap_harness.records.own_tests import OwnTest
from stopgap_harness.records.runs import PatchInfo, Result, Run, ScenarioInfo
from stopgap_harness.records.tracks import Track
from stopgap_harness.reports.document import from_json, to_json
from stopgap_harness.reports.junit import to_junit
from stopgap_harness.reports.markdown import to_markdown
from stopgap_harness.reports.sentences import conditions

DEFAULT_FOLDER = Path("reports", "runs")

Declared = TypeVar("Declared", PatchInfo, ScenarioInfo)
OfTarget = TypeVar("OfTarget", Result, Throughput, ThroughputComparison, InputComparison, OwnTest)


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

    A file that cannot be read is refused, or with `skip`, named to it and left out.
    """
    runs = []
    for place in places:
        files = [place] if place.is_file() else sorted(place.glob("*.json"))
        if not files:
            raise UsageError(f"there is no report in {place}")
        for file in files:
            try:
                runs.append(from_json(file.read_bytes()))
            except (OSError, RecursionError, ValueError) as error:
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
        with suppress(OSError, RecursionError, ValueError):
            if b'"stage"' in (content := file.read_bytes()):  # Other reports are slow to read.
                runs.append(from_json(content))
    return [track for run in sorted(runs, key=lambda run: run.started) for track in run.tracks]


def by_conditions(runs: Sequence[Run]) -> list[list[Run]]:
    """Sort runs into groups that can be merged: of one device, platform, model and `--with`."""
    groups = defaultdict(list)
    for run in runs:
        groups[next((conditions(run, each) for each in run.targets_by_release()), "")].append(run)
    return [groups[key] for key in sorted(groups)]


def agreeing(runs: Sequence[Run], skip: Callable[[str], None]) -> list[Run]:
    """Leave out each run in which a patch or a scenario differs from that of a newer run."""
    declared: dict[tuple[type, str], object] = {}
    kept: list[Run] = []
    covered: set[str] = set()
    for run in reversed(runs):
        declarations: list[PatchInfo | ScenarioInfo] = [*run.patches, *run.scenarios]
        ours = {(type(each), each.id): each for each in declarations}
        targets = {target.id for target in run.targets} if run.has_verdicts else set()
        if changed := [
            id for (kind, id), each in ours.items() if declared.get((kind, id), each) != each
        ]:
            if targets - covered:
                skip(f"the run of {run.started}, as {changed[0]} has changed since")
        else:
            declared |= ours
            covered |= targets
            kept.append(run)
    return kept[::-1]


def merge(runs: Sequence[Run]) -> Run:
    """Join runs, given oldest first. A target is taken whole from the newest run that has it.

    A benchmark comes whole from the newest run that has any: figures of two runs do not compare.
    So does a target's hunt, and a fault's track.
    """
    benched = [run for run in runs if run.bench][-1:]
    tested = [run for run in runs if run.has_verdicts] or benched or list(runs)
    hunts = {(hunt.target, hunt.patched): hunt for run in runs for hunt in run.hunts}
    tracks = {(each.repository, each.id): each for run in runs for each in run.tracks}
    newest = {target.id: (target, run) for run in tested for target in run.targets}
    settings = {conditions(run, target) for run in runs for target in run.targets_by_release()}
    if len(settings) > 1:
        raise UsageError(f"one verdict cannot mix runs on {' and on '.join(sorted(settings))}")
    used = [run for run in runs if any(run is source for _, source in newest.values())]

    def current(of: Callable[[Run], Iterable[OfTarget]]) -> tuple[OfTarget, ...]:
        return tuple(r for id, (_, run) in newest.items() for r in of(run) if r.target == id)

    return Run(
        started=used[0].started,
        model=used[0].model,
        targets=tuple(target for target, _ in newest.values()),
        patches=_agreed(patch for run in used for patch in run.patches),
        scenarios=_agreed(scenario for run in used for scenario in run.scenarios),
        results=current(lambda run: run.results),
        supporting_results=current(lambda run: run.supporting_results),
        bench=benched[0].bench if benched else None,
        hunts=tuple(hunts.values()),
        throughput=current(lambda run: run.throughput),
        throughput_comparisons=current(lambda run: run.throughput_comparisons),
        host=used[-1].host,
        comparisons=current(lambda run: run.comparisons),
        tests=current(lambda run: run.tests),
        tracks=tuple(tracks.values()),
    )


def _agreed(declarations: Iterable[Declared]) -> tuple[Declared, ...]:
    by_id: dict[str, Declared] = {}
    for declaration in declarations:
        if by_id.get(declaration.id, declaration) != declaration:
            raise UsageError(f"these reports declare {declaration.id} differently: run them anew")
        by_id[declaration.id] = declaration
    return tuple(by_id.values())
