"""The short answer to "what can I drop?", which heads the page and the terminal's one screen."""

from typing import NamedTuple

from stopgap_harness.judging.assessment import NOT_AFFECTED, Assessment
from stopgap_harness.reports import groups, sentences
from stopgap_harness.reports.advice import to_do
from stopgap_harness.reports.grids import Grid
from stopgap_harness.system.text import short


def by_heading(assessment: Assessment) -> dict[str, list[tuple[str, str]]]:
    """The patches under the heading that answers for each, with a few words on each."""
    answers: dict[str, list[tuple[str, str]]] = {"drop": [], "look": [], "keep": [], "other": []}
    for patch, advice in assessment.advice.items():
        words = {
            "drop": f"once you require {advice.drop_when}",
            "keep": f"needed on {short(advice.last.target)}",
        }.get(advice.heading)
        answers[advice.heading].append((patch, words or to_do(assessment, patch)))
    return answers


def can_go(assessment: Assessment) -> Grid:
    def on(patch: str, reading: str) -> str:
        targets = [v.target for v in assessment.verdicts[patch] if assessment.reading(v) == reading]
        return sentences.stretches(assessment.run, targets).replace(" and ", ", ")

    rows = [
        [patch, advice.drop_when, on(patch, "needed"), on(patch, NOT_AFFECTED)]
        for patch, advice in assessment.advice.items()
        if advice.drop_when
    ]
    return Grid(["Can go", "once you require", "needed on", NOT_AFFECTED], rows)


def grounds(assessment: Assessment) -> list[str]:
    can_go = [patch for patch, advice in assessment.advice.items() if advice.drop_when]
    inputs = sum(v.inputs for patch in can_go for v in assessment.verdicts[patch] if v.can_go)
    sentence = f"On {inputs} generated inputs, these patches no longer change anything."
    return [sentence] if inputs else []


def paragraphs(assessment: Assessment, key: str, heading: str) -> list[str]:
    """The patches under one heading. Those with the same answer share a paragraph."""
    answers, found = by_heading(assessment)[key], []
    for words in dict.fromkeys(words for _, words in answers):
        patches = ", ".join(patch for patch, its_words in answers if its_words == words)
        found.append(f"{heading}, {words.removesuffix('.')}: {patches}.")
    return found


class Keep(NamedTuple):
    why: str  # The same for all: they are needed on the run's last target.
    groups: groups.Groups


def keep(assessment: Assessment) -> Keep:
    kept = dict(by_heading(assessment)["keep"])
    patches = [patch for patch in assessment.run.patches if patch.id in kept]
    return Keep(next(iter(kept.values()), ""), groups.grouped(patches))


def keep_lines(kept: Keep) -> list[str]:
    """One for each kind, as one for each need would not fit a screen."""
    lines = []
    for kind, by_need in kept.groups.items():
        parts = (groups.ids(each) + (f" ({who})" if who else "") for who, each in by_need.items())
        lines.append((f"{kind}: " if kind else "") + "; ".join(parts) + ".")
    return lines


def keep_table(kept: Keep) -> Grid:
    rows = [
        [kind, who, groups.ids(patches)]
        for kind, by_need in kept.groups.items()
        for who, patches in by_need.items()
    ]
    return Grid(["kind", "who needs it", f"Keep, {kept.why}"], rows)


def the_rest(assessment: Assessment) -> str:
    """What one screen has no room for."""
    count = len({each.scenario for each in assessment.open_faults})
    faults = f", and the faults that no patch covers ({count})" if count else ""
    return f"`stopgap report` has every verdict{faults}."
