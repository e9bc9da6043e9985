"""A hunt in words and tables."""

from collections import defaultdict
from collections.abc import Sequence

from stopgap_harness.records.hunts import Finding, Hunt
from stopgap_harness.reports.grids import Grid
from stopgap_harness.system.text import short

_MOST_NAMES = 8


def title(hunt: Hunt) -> str:
    patches = " and ".join(["apply()", *hunt.own_patches])
    return f"Hunt on {short(hunt.target)}" + (f", after {patches}" if hunt.patched else "")


def summary(hunt: Hunt) -> list[str]:
    total, new = len(hunt.checked) + len(hunt.skipped), len(hunt.new)
    shrunk = f", shrunk from {hunt.model}" if hunt.model else ""
    return [
        f"Architectures checked: {len(hunt.checked)} of {total}{shrunk}. "
        f"Oracles: {', '.join(hunt.oracles)}.",
        f"Findings: {new} new, {len(hunt.findings) - new} known. One fault can give several.",
        f"Seed {hunt.seed}, {hunt.examples} examples a trial: {hunt.cases} cases in "
        f"{hunt.seconds:.0f} s. The largest worker took {hunt.worker_peak_mb} MB.",
    ]


def new_findings(hunt: Hunt) -> Grid:
    rows = [
        [
            finding.id,
            finding.oracle,
            "yes" if finding.confirmed else "NO",
            "yes" if finding.mended else "no",
            _gist(finding),
        ]
        for finding in hunt.new
    ]
    header = ["new finding", "oracle", "script shows it", "apply() mends it", "fault"]
    return Grid(header, rows, ends_in_prose=True)


def lists(hunt: Hunt) -> dict[str, list[str]]:
    return {
        "Known findings": _known(hunt),
        "Keys that transformers reads and mlx-lm does not": list(hunt.unread_keys),
        "Refused, and so not compared": _refused(hunt),
        "Not checked by the hunt": _not_checked(hunt),
    }


def _gist(finding: Finding) -> str:
    line = " ".join(finding.detail.partition("; tokens")[0].split())
    return line if len(line) <= 100 else f"{line[:97]}..."


def _known(hunt: Hunt) -> list[str]:
    groups = defaultdict(list)
    for finding in hunt.findings:
        if finding.known:
            groups[finding.known].append(finding)
    return [
        f"{scenario}: {_few([each.arch for each in findings])}"
        + ("; apply() mends it" if all(each.mended for each in findings) else "")
        for scenario, findings in groups.items()
    ]


def _refused(hunt: Hunt) -> list[str]:
    groups = defaultdict(list)
    for refusal in hunt.refused:
        groups[refusal.oracle, refusal.why].append(refusal.arch)
    return [f"{oracle} for {_few(archs)}: {why}" for (oracle, why), archs in groups.items()]


def _not_checked(hunt: Hunt) -> list[str]:
    groups = defaultdict(list)
    for skip in hunt.skipped:
        groups[skip.why].append(skip.arch)
    return [f"{', '.join(archs)}: {why}" for why, archs in groups.items()]


def _few(archs: Sequence[str]) -> str:
    names = list(dict.fromkeys(archs))
    rest = len(names) - _MOST_NAMES
    return ", ".join(names[:_MOST_NAMES]) + (f" and {rest} more" if rest > 0 else "")
