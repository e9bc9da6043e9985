"""Tell all about one patch or scenario."""

import asyncio
import shlex
import sys
import tempfile
from argparse import ArgumentParser, Namespace
from pathlib import Path

from stopgap_harness.cli import options, output, steps
from stopgap_harness.errors import Exit, NoAnswer, UsageError
from stopgap_harness.judging.assessment import assess
from stopgap_harness.project.config import load_project
from stopgap_harness.reports import document, fault_details, sentences, store
from stopgap_harness.system.processes import capture
from stopgap_harness.targets.servers import is_url
from stopgap_harness.tracking.fault_details import FaultDetails, details_of, showing_on
from stopgap_harness.tracking.fault_finder import Fault


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", help="a patch or a scenario")
    parser.add_argument("--markdown", action="store_true", help="as a report for upstream")
    text = f"{options.TARGET} (default: every pinned release)"
    options.add_list(parser, ["-t", "--target"], "targets", "TARGET", text)
    options.add_out(parser)
    options.add_conditions(parser)


def main(arguments: Namespace) -> Exit:
    project = load_project(arguments.config)
    fault = Fault.of(project.catalog.named(arguments.id))
    if any(map(is_url, arguments.targets)):
        raise UsageError("a server at a URL has no release to show: use `stopgap run`")
    names = arguments.targets or [t for t in project.targets if not is_url(t)]
    selection = {"patches" if fault.patch else "scenarios": [fault.id]}
    with steps.workers_for(arguments, project, **selection) as pool:
        details = asyncio.run(details_of(pool, fault, pool.plan.targets(names)))
    assessment = assess(details.run)
    stored = [each for each in store.load_tracks(arguments.out) if each.id == fault.id]
    track = stored[-1] if stored else None
    about: dict[str, object] = {
        "id": fault.id,
        "replaces": details.replaces,
        "example": details.example,
        "track": track,
    }
    if arguments.markdown:
        text = about["markdown"] = _for_upstream(details, pool.plan.options.to_repeat())
    else:
        text = fault_details.describe_details(details, assessment, track)
    output.answer(arguments, text, about, document.content(assessment))
    return Exit.NO_ANSWER if assessment.exit_status == Exit.NO_ANSWER else Exit.AS_DECLARED


def _for_upstream(details: FaultDetails, given: tuple[str, ...]) -> str:
    if (example := details.example) is None:
        raise NoAnswer(
            f"{details.fault.id} shows no fault on any target, so there is none to report"
        )
    command = sentences.command(details.run, example.target, *example.showing.selection, *given)
    with tempfile.TemporaryDirectory() as folder:
        words = [*shlex.split(command)[1:], "--fresh", "--json", "--out", folder]
        done = capture([sys.executable, "-m", "stopgap_harness", *words], cwd=Path.cwd())
    try:
        again = document.from_json(done.stdout.encode())
    except ValueError:
        raise NoAnswer(f"`{command}` failed: {done.stderr.strip()}") from None
    if not showing_on(again, details.fault, again.targets[0]):
        raise NoAnswer(f"`{command}` does not show the fault when it is run by itself")
    return fault_details.for_upstream(details, example, command)
