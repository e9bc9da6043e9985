"""Follow each fault upstream, from unfixed to released."""

import asyncio
from argparse import ArgumentParser, Namespace

from stopgap_harness.cli import options, output, steps, values
from stopgap_harness.errors import Exit, UsageError
from stopgap_harness.judging.assessment import assess
from stopgap_harness.project.catalog import Catalog
from stopgap_harness.project.config import load_project
from stopgap_harness.reports import store, terminal, tracks
from stopgap_harness.tracking.advice import since
from stopgap_harness.tracking.fault_finder import Fault
from stopgap_harness.tracking.track import track

_MOST_PRS = 10
_WARNING = (
    "--try-prs runs the code of pull requests, which anyone can write, as you and with no sandbox. "
    "For each fault it tries at most {}, newest first."
)


def add_options(parser: ArgumentParser) -> None:
    text = "a patch, or a scenario that no patch covers (default: all of both)"
    options.add_list(parser, ["-p", "--patch"], "faults", "PATCH", text)
    add = parser.add_argument
    add("--try-prs", action="store_true", help="run pull requests' code, with no sandbox")
    text = f"how many of them for each fault, newest first (default: {_MOST_PRS})"
    add("--max-prs", metavar="N", type=values.positive, help=text)
    options.add_out(parser)
    options.add_conditions(parser)


def main(arguments: Namespace) -> Exit:
    if arguments.max_prs and not arguments.try_prs:
        raise UsageError("--max-prs goes with --try-prs")
    most_prs = (arguments.max_prs or _MOST_PRS) if arguments.try_prs else 0
    project = load_project(arguments.config)
    faults = _chosen(project.catalog, arguments.faults)
    store.check_writable(arguments.out)
    with steps.workers_for(arguments, project) as pool:
        if most_prs:
            pool.progress.note(_WARNING.format(most_prs))
        run = asyncio.run(track(pool, faults, most_prs))
        for caveat in tracks.caveats(run) if arguments.json else ():
            pool.progress.note(caveat)
    run = since(store.load_tracks(arguments.out), run)
    assessment = output.save(assess(run), arguments.out)
    if arguments.json:
        output.answer(arguments, "", {"patches": run.tracks, "targets": run.targets})
    else:
        terminal.show_assessment(assessment)
    output.name_report(assessment, aside=arguments.json)
    features = {fault.id for fault in faults if fault.patch and fault.patch.feature}
    is_unknown = any(each.stage == "unknown" and each.id not in features for each in run.tracks)
    return Exit.NO_ANSWER if is_unknown or assessment.unsaved else Exit.AS_DECLARED


def _chosen(catalog: Catalog, ids: list[str]) -> list[Fault]:
    if ids:
        return [Fault.of(catalog.named(id)) for id in dict.fromkeys(ids)]
    covered = {id for patch in catalog.patches if not patch.feature for id in patch.scenarios}
    unpatched = [each for each in catalog.scenarios if each.faulty_in and each.id not in covered]
    return [*map(Fault.of, catalog.patches), *map(Fault.of, unpatched)]
