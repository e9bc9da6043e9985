"""Each fault's way upstream, in words and tables."""

from stopgap_harness.records.runs import Run
from stopgap_harness.records.tracks import Candidate, Track
from stopgap_harness.reports.grids import Grid
from stopgap_harness.system.text import short

_MOST_NUMBERS = 10


def stages(run: Run) -> Grid:
    rows = [[each.id, each.stage, short(each.fixed_in or ""), way(each)] for each in run.tracks]
    return Grid(["fault", "stage", "fixed in", "way"], rows, ends_in_prose=True)


def way(track: Track) -> str:
    return " → ".join(f"{each.stage} ({each.since})" for each in track.way)


def changes(run: Run) -> list[str]:
    return [f"{each.id}: {each.changed}" for each in run.tracks if each.changed]


def caveats(run: Run) -> list[str]:
    return list(dict.fromkeys(caveat for each in run.tracks for caveat in each.caveats))


def candidates(run: Run) -> list[str]:
    lines = []
    for track in run.tracks:
        lines += [f"{track.id}: {_tried(c)}" for c in track.candidates if c.fixes is not None]
        if untried := [str(each.pr) for each in track.candidates if each.fixes is None]:
            rest = len(untried) - _MOST_NUMBERS
            more = f" and {rest} older" if rest > 0 else ""
            lines.append(f"{track.id}: not run: {', '.join(untried[:_MOST_NUMBERS])}{more}")
    return lines


def _tried(candidate: Candidate) -> str:
    if candidate.fixes:
        return f"{candidate.pr} fixes it"
    return f"{candidate.pr} does not fix it: {' '.join(str(candidate.why).split())}"
