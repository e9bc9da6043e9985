"""What the owner of a patch should do now, and what has changed since the last run."""

import os
from collections.abc import Sequence
from dataclasses import replace

from stopgap_harness.project.config import Project
from stopgap_harness.records.catalog import PatchInfo
from stopgap_harness.records.runs import Run
from stopgap_harness.records.tracks import Milestone, Track
from stopgap_harness.system.text import short
from stopgap_harness.tracking.fault_finder import Fault


def advice_on(track: Track, fault: Fault, project: Project) -> str:
    if track.drop_when:
        then = f", then delete {_code_of(fault.patch, project)}" if fault.patch else ""
        return f"Require {track.drop_when}{then}."
    keep = "Keep it" if fault.patch else "We have no patch for it"
    match track.stage:
        case "on_main":
            return f"{keep} until a release has commit {short(str(track.fixed_in))}."
        case "proposed":
            numbers = " or ".join(str(each.pr) for each in track.candidates if each.fixes)
            return f"{keep}. There is a fix in pull request {numbers}: see whether it is open."
        case "unfixed" if any(each.fixes is None for each in track.candidates):
            return f"{keep}. Read the pull requests that were not run, or try them with --try-prs."
        case "unfixed" if not fault.links:
            return f"{keep}. To report it: stopgap show {fault.id} --markdown"
        case "unfixed":
            return f"{keep}. Upstream has no fix yet."
    return f"{keep}: {' '.join(track.why.split()).removesuffix('.')}."


def _code_of(patch: PatchInfo, project: Project) -> str:
    if not patch.is_own:
        return f"mlx_stopgap/{patch.id.replace('-', '_')}.py"
    if patch.install is None:
        return f"your patch of {', '.join(patch.replaces)}"
    module, _, function = patch.install.partition(":")
    paths = [folder.joinpath(*module.split(".")) for folder in project.pythonpath]
    files = (file for path in paths for file in (path / "__init__.py", path.with_suffix(".py")))
    file = next((os.path.relpath(f, project.root) for f in files if f.is_file()), module)
    if patch.replaces:
        return f"the patch of {', '.join(patch.replaces)} from {file}"
    return f"{function} from {file}" if function else file


def since(earlier: Sequence[Track], run: Run) -> Run:
    """Continue each fault's way from its last stored track. `earlier` are oldest first."""
    last = {(each.repository, each.id): each for each in earlier}

    def continued(now: Track) -> Track:
        before = last.get((now.repository, now.id))
        way = before.way if before else ()
        if not way or way[-1].stage != now.stage:
            way += (Milestone(now.stage, run.started[:10]),)
        return replace(now, way=way, changed=_change(before, now) if before else None)

    return replace(run, tracks=tuple(map(continued, run.tracks)))


def _change(before: Track, now: Track) -> str | None:
    changes = []
    if before.stage != now.stage:
        changes.append(f"from {before.stage} to {now.stage}")
    elif before.fixed_in != now.fixed_in:
        changes.append(f"fixed in {short(str(now.fixed_in))}, not {short(str(before.fixed_in))}")
    if before.drop_when and not now.drop_when:
        changes.append("it can no longer go")
    known = {each.pr: each for each in before.candidates}
    again = [(known[each.pr], each) for each in now.candidates if each.pr in known]
    news = {
        "new pull requests": [each.pr for each in now.candidates if each.pr not in known],
        "with new commits": [new.pr for old, new in again if old.head != new.head],
        "fixes that were not run again": [
            n.pr for old, n in again if old.fixes and n.fixes is None
        ],
    }
    changes += [f"{what}: {', '.join(map(str, prs))}" for what, prs in news.items() if prs]
    return "; ".join(changes) or None
