"""Assessment as JUnit XML. A case fails where it needs action, not where a known fault shows."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from stopgap_harness.judging.assessment import Assessment
from stopgap_harness.records.catalog import STOCK, Arm
from stopgap_harness.records.runs import Run
from stopgap_harness.records.targets import Target
from stopgap_harness.reports import releases
from stopgap_harness.reports.hunts import summary
from stopgap_harness.system.text import printable

_COUNTS = {"failures": "failure", "errors": "error", "skipped": "skipped"}


def to_junit(assessment: Assessment) -> bytes:
    suites = Element("testsuites", name="stopgap")
    for target in assessment.run.targets:
        suite = SubElement(suites, "testsuite", name=printable(target.id))
        _add_cases(suite, assessment, target)
        suite.set("tests", str(len(suite)))
        suite.set("time", _total_time(suite))
        for count, tag in _COUNTS.items():
            suite.set(count, str(len(suite.findall(f"*/{tag}"))))
        if target.mlx:
            suite.insert(0, properties := Element("properties"))
            SubElement(properties, "property", name="mlx", value=printable(target.mlx))
    suites.set("time", _total_time(suites))
    indent(suites)
    return bytes(tostring(suites, encoding="utf-8", xml_declaration=True))


def _total_time(parent: Element) -> str:
    return f"{sum(float(child.attrib['time']) for child in parent):.3f}"


def _add_cases(suite: Element, assessment: Assessment, target: Target) -> None:
    run = assessment.run
    actions = [action for action in assessment.actions if action.target == target.id]

    def add(group: str, name: str, state: str, detail: str, seconds: float, log: str = "") -> None:
        case = SubElement(suite, "testcase", classname=printable(f"{target.id}.{group}"))
        case.set("name", printable(name))
        case.set("time", f"{seconds:.3f}")
        # A patch and a scenario can share an id.
        ours = [a for a in actions if a.subject == name and a.is_about_patch == (group == "patch")]
        tag = {"error": "error", "inconclusive": "error", "not_applicable": "skipped"}.get(state)
        if ours or tag:
            message = printable("; ".join(action.message for action in ours) or detail)
            SubElement(case, "failure" if ours else str(tag), message=message).text = printable(log)
        SubElement(case, "system-out").text = printable(f"{state}: {detail}".removesuffix(": "))

    for row in assessment.verdicts.values():
        for verdict in (each for each in row if each.target == target.id):
            forced = run.results_of(target, Arm("forced", verdict.patch)).values()
            seconds = sum(result.seconds for result in forced)
            add("patch", verdict.patch, assessment.reading(verdict), verdict.reason, seconds)
    for id, result in run.results_of(target, STOCK).items():
        add("scenario", id, result.outcome, result.detail, result.seconds, result.log)
    for timed in (each for each in run.throughput_comparisons if each.target == target.id):
        state = "error" if timed.error else "not_applicable" if timed.skipped else "done"
        detail = timed.error or timed.skipped or _speeds(run, target)
        add("throughput", "decode tokens/s", state, detail, timed.seconds)
    for hunt in (each for each in run.hunts if each.target == target.id):
        state, new = "error" if hunt.incomplete else "done", "\n".join(f.id for f in hunt.new)
        add("hunt", "hunt", state, " ".join(summary(hunt)), hunt.seconds, new)


def _speeds(run: Run, target: Target) -> str:
    stock, patched = (releases.speed(run, target, arm) for arm in ("stock", "gated"))
    return f"stock {stock}, patched {patched}, patched/stock {releases.ratio(run, target)}"
