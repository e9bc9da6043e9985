"""What a report says beyond its verdicts. The terminal, Markdown and the page draw this list."""

from collections.abc import Iterator

from stopgap_harness.judging.assessment import Assessment
from stopgap_harness.records.catalog import Arm
from stopgap_harness.records.hunts import Hunt
from stopgap_harness.records.runs import Run
from stopgap_harness.reports import (
    charts,
    grids,
    hunts,
    own_patches,
    releases,
    sentences,
    speeds,
    tracks,
)
from stopgap_harness.reports.outline import Item, Section, items
from stopgap_harness.system.text import short

OWN_PATCHES = "Your patches"


def sections_of(assessment: Assessment) -> list[Section]:
    run = assessment.run
    every = [
        Section("Needs action", items(sentences.actions(assessment)), weight="urgent"),
        Section("Errors", items(sentences.errors(run)), weight="urgent"),
        Section("Notes", items([*sentences.notes(run), *tracks.caveats(run)]), weight="urgent"),
        Section(OWN_PATCHES, tables=[own_patches.table(assessment)]),
        Section("Found by generated inputs", items(sentences.findings(assessment))),
        Section("No harm on generated inputs", items(sentences.harmless(assessment)), is_long=True),
        Section("What each droppable rests on", items(sentences.grounds(assessment)), is_long=True),
        Section(
            "By release",
            tables=[releases.table(run)],
            caption=" ".join(releases.legend(run)),
            charts=[*charts.reasoning(run), *charts.decoding(run)],
        ),
        Section("Tests that show nothing", items(sentences.idle_tests(run))),
        Section("Conformance", tables=[grids.conformance(run)]),
        Section("Not applicable", items(sentences.left_out(run))),
        Section("What your patches changed", items(sentences.changes(run)), is_long=True),
        Section(
            "XTC, observed against expected",
            caption="For each scenario, the sample that fits worst. Small samples scatter.",
            charts=[*charts.distributions(run)],
        ),
        *_benchmark(run),
        Section("Open faults that no patch covers", [*_open_faults(assessment)], is_long=True),
        *(section for hunt in run.hunts for section in _hunt(hunt)),
        *_upstream(run),
        Section("History", tables=[grids.history(assessment)]),
        *_details(run),
        *(Section(title, log=diff, weight="detail") for title, diff in own_patches.diffs(run)),
        *_logs(run),
    ]
    return [section for section in every if section.has_text or section.charts]


def _benchmark(run: Run) -> Iterator[Section]:
    if bench := run.bench:
        tables = [*speeds.figures(bench), *speeds.ratios(bench)]
        remarks = items(speeds.remarks(bench))
        yield Section("Benchmark", remarks, tables, charts=[*charts.throughput(bench)])


def _open_faults(assessment: Assessment) -> Iterator[Item]:
    run = assessment.run
    for scenario in run.scenarios:
        if targets := [f.target for f in assessment.open_faults if f.scenario == scenario.id]:
            patches = [patch for patch in run.patches if scenario.id in patch.scenarios]
            links = [*scenario.links, *(link for patch in patches for link in patch.upstream_links)]
            text = f"{scenario.id} on {sentences.stretches(run, targets)}"
            yield Item(text, f"This should hold: {scenario.summary}", links)


def _hunt(hunt: Hunt) -> Iterator[Section]:
    yield Section(hunts.title(hunt), items(hunts.summary(hunt)), [hunts.new_findings(hunt)])
    yield from (Section(title, items(lines)) for title, lines in hunts.lists(hunt).items())
    if hunt.checked:
        yield Section("Checked by the hunt", [Item(", ".join(hunt.checked))], weight="detail")


def _upstream(run: Run) -> Iterator[Section]:
    yield Section("From stage to stage", tables=[tracks.stages(run)])
    yield Section("Since the last run", items(tracks.changes(run)))
    yield Section("Pull requests", items(tracks.candidates(run)))
    yield Section("What to do", items([f"{each.id}: {each.advice}" for each in run.tracks]))
    reasons = [f"{each.id}: {each.why}" for each in run.tracks if each.why]
    yield Section("Why each is at its stage", items(reasons), weight="detail")


def _details(run: Run) -> Iterator[Section]:
    arrows = "An arrow leads from stock to patched: by apply(), or by the patch that a row names."
    yield Section(
        "Every scenario",
        tables=[grids.outcomes(run)],
        caption=arrows,
        weight="detail" if run.patches else "normal",
    )
    arrows = "An arrow leads from the patch off to the patch on."
    yield Section("Your tests", tables=[grids.own_tests(run)], caption=arrows, weight="detail")
    is_one = len({result.scenario for result in run.results}) == 1
    violations = items(sentences.violations(run))
    yield Section("What was violated", violations, weight="normal" if is_one else "detail")
    for title, metric in (
        ("Reasoning tokens", "reasoning_tokens"),
        ("Largest distance of a sampled distribution from the expected one", "largest_distance"),
    ):
        yield Section(title, tables=[grids.measurements(run, metric)], weight="detail")
    yield Section("Versions", tables=[grids.versions(run)], weight="detail")


def _logs(run: Run) -> Iterator[Section]:
    """Each once: a worker that cannot start gives every scenario the same log."""
    first_with = {r.log.strip("\n"): r for r in reversed(run.all_results) if r.log.strip()}
    for log, result in reversed(first_with.items()):
        where = f"{short(result.target)} {Arm(result.arm, result.patch)}"
        yield Section(f"Log of {result.scenario}, {where}", log=log, weight="detail")
