"""The short answer to "what can I drop?", which heads the page and the terminal's one screen."""

from stopgap_harness.judging.assessment import NOT_AFFECTED, Assessment
from stopgap_harness.judging.notes import is_unproven
from stopgap_harness.reports import sentences
from stopgap_harness.reports.grids import Grid
from stopgap_harness.system.text import short


def by_heading(assessment: Assessment) -> dict[str, list[tuple[str, str]]]:
    """The patches under the heading that answers for each, with a few words on each."""
    answers: dict[str, list[tuple[str, str]]] = {"drop": [], "look": [], "keep": [], "other": []}
    for patch in assessment.run.patches:
        row, advice = assessment.verdicts[patch.id], sentences.advice(assessment, patch.id)
        names = {verdict.verdict for verdict in row}
        advice = advice.removeprefix(f"{patch.id}: ")
        is_troubled = any(v.verdict in ("harmful", "ineffective") and v.gate for v in row)
        if requirement := assessment.drop_when(patch.id):
            answers["drop"].append((patch.id, f"once you require {requirement}"))
        elif is_troubled or "inconclusive" in names or is_unproven(assessment.run, patch.id):
            answers["look"].append((patch.id, advice))
        elif row[-1].verdict == "needed":
            answers["keep"].append((patch.id, f"needed on {short(row[-1].target)}"))
        else:
            answers["other"].append((patch.id, advice))
    return answers


def can_go(assessment: Assessment) -> Grid:
    def on(patch: str, reading: str) -> str:
        targets = [v.target for v in assessment.verdicts[patch] if assessment.reading(v) == reading]
        return sentences.stretches(assessment.run, targets).replace(" and ", ", ")

    rows = [
        [patch, assessment.drop_when(patch) or "", on(patch, "needed"), on(patch, NOT_AFFECTED)]
        for patch, _ in by_heading(assessment)["drop"]
    ]
    return Grid(["Can go", "once you require", "needed on", NOT_AFFECTED], rows)


def grounds(assessment: Assessment) -> list[str]:
    can_go = [patch for patch, release in assessment.drop_from.items() if release]
    inputs = sum(v.inputs for patch in can_go for v in assessment.verdicts[patch] if v.can_go)
    sentence = (
        f"From there on, their scenarios hold and they mend none of {inputs} generated inputs."
    )
    return [sentence] if inputs else []


def cannot_go(assessment: Assessment) -> list[str]:
    """The other patches. Those with the same answer share a paragraph."""
    answers, paragraphs = by_heading(assessment), []
    for key, heading in (("look", "Look at these"), ("keep", "Keep"), ("other", "Others")):
        for words in dict.fromkeys(words for _, words in answers[key]):
            patches = ", ".join(patch for patch, its_words in answers[key] if its_words == words)
            paragraphs.append(f"{heading}, {words.removesuffix('.')}: {patches}.")
    return paragraphs


def the_rest(assessment: Assessment) -> str:
    """What one screen has no room for."""
    count = len({each.scenario for each in assessment.open_faults})
    faults = f", and the faults that no patch covers ({count})" if count else ""
    return f"The report and `stopgap report` have every verdict by release{faults}."
