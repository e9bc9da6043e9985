"""One patch or scenario: for its owner, and as a report for upstream."""

import json
import re
import textwrap

from stopgap_harness.judging.assessment import Assessment
from stopgap_harness.records.catalog import STOCK
from stopgap_harness.records.targets import Target
from stopgap_harness.records.tracks import Track
from stopgap_harness.reports import advice, sentences, tracks
from stopgap_harness.reports.markdown import escape
from stopgap_harness.system.text import printable, short
from stopgap_harness.tracking.fault_details import Example, FaultDetails, showing_on


def describe_details(details: FaultDetails, assessment: Assessment, track: Track | None) -> str:
    fault, run = details.fault, details.run
    lines = [f"{fault.id}: {_symptom(details)}", ""]
    if patch := fault.patch:
        lines += [
            f"Gate: {patch.package}{patch.affects}" if patch.affects else "Gate: always on",
            f"Replaces: {', '.join(details.replaces) or 'nothing here'}",
            f"Shown by: {', '.join([*patch.scenarios, *patch.tests]) or 'generated inputs'}",
        ]
    else:
        (scenario,) = (each for each in run.scenarios if each.id == fault.id)
        covering = ", ".join(each.id for each in run.patches if fault.id in each.scenarios)
        lines += [f"Faulty in: {scenario.faulty_in or 'none'}", f"Patch: {covering or 'none'}"]
    lines += [f"Stage: {_stage(details, assessment, track)}"]
    lines += [f"Links: {' '.join(links_of(details)) or 'none'}", ""]
    for target in run.targets_by_release():
        lines.append(
            f"{short(target.id)} (mlx {target.mlx}): {_evidence(details, assessment, target)}"
        )
    lines += ["", *([advice.sentence(assessment, fault.id)] if patch else [])]
    return printable("\n".join([*lines, sentences.setting(run), *sentences.reuse(run)])) + "\n"


def links_of(details: FaultDetails) -> list[str]:
    patches = [] if details.fault.patch else details.run.patches
    return [*details.fault.links, *(link for patch in patches for link in patch.upstream_links)]


def _symptom(details: FaultDetails) -> str:
    if patch := details.fault.patch:
        return patch.symptom
    return next(
        f"This should hold: {s.summary}" for s in details.run.scenarios if s.id == details.fault.id
    )


def _stage(details: FaultDetails, assessment: Assessment, track: Track | None) -> str:
    if track:
        return f"{tracks.way(track)}. {track.advice}"
    if details.fault.patch and (release := assessment.advice[details.fault.id].drop_from):
        return f"released, in {release}"
    return f"not measured yet: run `stopgap track -p {details.fault.id}`"


def _evidence(details: FaultDetails, assessment: Assessment, target: Target) -> str:
    fault, run = details.fault, details.run
    if fault.patch is None:
        result = run.results_of(target, STOCK)[fault.id]
        return ": ".join(filter(None, [result.outcome.replace("_", " "), result.detail]))
    verdict, showing = assessment.verdict(fault.id, target), showing_on(run, fault, target)
    why = (
        f"{showing.name}: {showing.detail}" if showing and showing.input is None else verdict.reason
    )
    return f"{assessment.reading(verdict).replace('_', ' ')}: {why}"


def for_upstream(details: FaultDetails, example: Example, command: str) -> str:
    """`command` has been seen to reproduce it."""
    run, target, showing = details.run, example.target, example.showing
    code = f"commit {target.commit}" if target.commit else target.mlx_lm
    claim = next((each.summary for each in run.scenarios if each.id == showing.name), showing.name)
    if showing.input is not None:
        claim = "A generated input ends differently without the patch."
    blocks = [
        f"# {escape(_symptom(details))}",
        "## Versions",
        escape(
            f"mlx-lm {code}, mlx {target.mlx}, transformers {target.transformers}, Python "
            f"{target.python}, on {sentences.conditions(run, target)}."
        ),
        escape(_history(details, example)),
        "## Expected and actual",
        escape(claim),
        _contrast(showing.detail),
        "## Smallest input",
    ]
    if example.smallest:
        family, input, wrong = example.smallest
        blocks += [f"The smallest of the generated `{family}` inputs that goes wrong:"]
        blocks += [_fenced(json.dumps(input), "json"), _contrast(wrong)]
    if example.source:
        blocks += ["The test:", _fenced(textwrap.dedent(example.source), "python")]
    elif showing.input is None:
        blocks += [escape(f"The test {showing.name}, without the patch.")]
    blocks += ["## To reproduce", "With mlx-stopgap installed:", _fenced(command, "sh")]
    if links := links_of(details):
        blocks += ["## Related", "\n".join(f"- {escape(link)}" for link in links)]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _history(details: FaultDetails, example: Example) -> str:
    words = ""
    if example.first_bad:
        oldest = ", the oldest that was tested" if example.is_first_tested else ""
        words = f"First bad release: {example.first_bad}{oldest}."
    tested = details.run.targets_by_release()
    if later := [each.id for each in tested[tested.index(example.target) + 1 :]]:
        words += f" Not seen on {sentences.stretches(details.run, later)}."
    return words


def _contrast(detail: str) -> str:
    if found := re.fullmatch(r"(.*?): expected (.*?), observed (.*)", detail, re.DOTALL):
        return _fenced("{}\nexpected: {}\nactual:   {}".format(*found.groups()), "text")
    return _fenced(f"actual: {detail}", "text")


def _fenced(text: str, language: str) -> str:
    fence = "`" * max(3, *(len(ticks) + 1 for ticks in re.findall("`*", text)))
    return f"{fence}{language}\n{printable(text)}\n{fence}"
