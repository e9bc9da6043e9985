"""Findings as JUnit XML. A case fails where it needs action, not where a known fault shows."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from stopgap_harness.findings import Findings
from stopgap_harness.reports.hunts import summary
from stopgap_harness.reports.text import printable
from stopgap_harness.results import STOCK, Target

_COUNTS = {"failures": "failure", "errors": "error", "skipped": "skipped"}


def to_junit(findings: Findings) -> bytes:
    suites = Element("testsuites", name="stopgap")
    for target in findings.run.targets:
        suite = SubElement(suites, "testsuite", name=printable(target.id))
        _add_cases(suite, findings, target)
        suite.set("tests", str(len(suite)))
        for count, tag in _COUNTS.items():
            suite.set(count, str(len(suite.findall(f"*/{tag}"))))
    indent(suites)
    return bytes(tostring(suites, encoding="utf-8", xml_declaration=True))


def _add_cases(suite: Element, findings: Findings, target: Target) -> None:
    actions = [action for action in findings.actions if action.target == target.id]

    def add(group: str, name: str, state: str, detail: str, log: str = "") -> None:
        case = SubElement(suite, "testcase", classname=printable(f"{target.id}.{group}"))
        case.set("name", printable(name))
        # A patch and a scenario can share an id.
        ours = [a for a in actions if a.subject == name and a.is_about_patch == (group == "patch")]
        tag = {"error": "error", "inconclusive": "error", "not_applicable": "skipped"}.get(state)
        if ours or tag:
            message = printable("; ".join(action.message for action in ours) or detail)
            SubElement(case, "failure" if ours else str(tag), message=message).text = printable(log)
        SubElement(case, "system-out").text = printable(f"{state}: {detail}".removesuffix(": "))

    for row in findings.verdicts.values():
        for verdict in (each for each in row if each.target == target.id):
            add("patch", verdict.patch, verdict.verdict, verdict.reason)
    for id, result in findings.run.results_of(target, STOCK).items():
        add("scenario", id, result.outcome, result.detail, result.log)
    for hunt in (each for each in findings.run.hunts if each.target == target.id):
        state = "error" if hunt.incomplete else "done"
        add("hunt", "hunt", state, " ".join(summary(hunt)), "\n".join(f.id for f in hunt.new))
