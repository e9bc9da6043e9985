"""The short answer to "what can I drop?", which heads the page and the terminal's one screen."""

from stopgap_harness.findings import NOT_AFFECTED, Findings
from stopgap_harness.notes import is_unproven
from stopgap_harness.reports import sentences
from stopgap_harness.reports.grids import Grid
from stopgap_harness.reports.text import short


def by_heading(findings: Findings) -> dict[str, list[tuple[str, str]]]:
    """The patches under the heading that answers for each, with a few words on each."""
    answers: dict[str, list[tuple[str, str]]] = {"drop": [], "look": [], "keep": [], "other": []}
    for patch in findings.run.patches:
        row, advice = findings.verdicts[patch.id], sentences.advice(findings, patch.id)
        names = {verdict.verdict for verdict in row}
        advice = advice.removeprefix(f"{patch.id}: ")
        is_troubled = any(v.verdict in ("harmful", "ineffective") and v.gate for v in row)
        if is_troubled or "inconclusive" in names or is_unproven(findings.run, patch.id):
            answers["look"].append((patch.id, advice))
        elif findings.drop_from[patch.id] and "keep it" not in advice:
            answers["drop"].append((patch.id, f"once you require {findings.drop_when(patch.id)}"))
        elif row[-1].verdict == "needed":
            answers["keep"].append((patch.id, f"needed on {short(row[-1].target)}"))
        else:
            answers["other"].append((patch.id, advice))
    return answers


def can_go(findings: Findings) -> Grid:
    def on(patch: str, reading: str) -> str:
        targets = [v.target for v in findings.verdicts[patch] if findings.reading(v) == reading]
        return sentences.stretches(findings.run, targets).replace(" and ", ", ")

    rows = [
        [patch, findings.drop_when(patch) or "", on(patch, "needed"), on(patch, NOT_AFFECTED)]
        for patch, _ in by_heading(findings)["drop"]
    ]
    return Grid(["Can go", "once you require", "needed on", NOT_AFFECTED], rows)


def cannot_go(findings: Findings) -> list[str]:
    """The other patches. Those with the same answer share a paragraph."""
    answers, paragraphs = by_heading(findings), []
    for key, heading in (("look", "Look at these"), ("keep", "Keep"), ("other", "Others")):
        for words in dict.fromkeys(words for _, words in answers[key]):
            patches = ", ".join(patch for patch, its_words in answers[key] if its_words == words)
            paragraphs.append(f"{heading}, {words.removesuffix('.')}: {patches}.")
    return paragraphs
