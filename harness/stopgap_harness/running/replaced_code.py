"""Reads, in each target's source, what upstream did to the code that a project's patch replaces."""

import difflib
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from stopgap_harness.audit.api import Api, is_mlx_lm
from stopgap_harness.audit.changes import change_between
from stopgap_harness.errors import NoAnswer
from stopgap_harness.project.config import Project
from stopgap_harness.project.sources import Source, read_sources
from stopgap_harness.records.catalog import PatchInfo
from stopgap_harness.records.runs import Run
from stopgap_harness.records.targets import Target
from stopgap_harness.records.upstream import UpstreamChange, UpstreamState
from stopgap_harness.running.readers import is_unread, wraps_nothing
from stopgap_harness.running.related_code import Code, called_by, is_variable, locate, readers_of
from stopgap_harness.running.replacements import parameters_lacked, reads_as_a_feature
from stopgap_harness.running.steps import place_of
from stopgap_harness.running.upstreams_code import outdated_copy
from stopgap_harness.targets.environments import Testable

# Of a patch's several names, the first of these speaks for it. None: we cannot tell.
_WEIGHTIEST_FIRST = ["gone", "changed", "shipped", None, "unchanged", "absent"]
_LONGEST_DIFF = 600


def with_upstream(run: Run, targets: Sequence[Testable], project: Project) -> Run:
    own, by_id = [each for each in run.patches if each.is_own], {t.id: t for t in targets}
    apis = {}
    for each in run.targets_by_release() if own else ():
        with suppress(NoAnswer):  # The run already says that this target could not be had.
            apis[each.id] = Api(by_id[each.id].code())
    if not (ordered := [each for each in run.targets_by_release() if each.id in apis]):
        return run
    oldest, sources = ordered[0], read_sources(project.root, project.pythonpath, [])
    near = {each.id: _sources_of(each, sources, project) for each in own}

    def as_read(target: Target) -> Target:
        if target not in ordered:
            return target
        old, new = apis[oldest.id], apis[target.id]
        upstream, idle, unread, features = {}, {}, [], []
        for patch in own:
            names = run.names_of(patch)
            if is_unread(names, new, sources):
                unread.append(patch.id)
            if missing := wraps_nothing(names, new, sources):
                idle[patch.id] = f"it wraps {missing}, which no target has"
            if target is not oldest and (change := _change(names, oldest, target, apis)):
                upstream[patch.id] = _with_its_misfits(change, old, new, near[patch.id], project)
                names = [*change.names]  # Only these can have stopped fitting.
            is_feature = (reads_as_a_feature(name, old, new, near[patch.id]) for name in names)
            if patch.is_guessed and names and all(is_feature):
                features.append(patch.id)
        return replace(
            target, upstream=upstream, unread=tuple(unread), idle=idle, features=tuple(features)
        )

    return replace(run, targets=tuple(map(as_read, run.targets)))


def _with_its_misfits(
    change: UpstreamChange, old: Api, new: Api, sources: Sequence[Source], project: Project
) -> UpstreamChange:
    """Where the patch hides the change, or does not take what upstream now gives."""
    if change.state != "changed":
        return change
    copy = outdated_copy(change.names, old, new, sources)
    lacked = {name: parameters_lacked(name, old, new, sources) for name in change.names}
    return replace(
        change,
        hidden_by=copy and place_of(*copy, project.root),
        lacked={name: each for name, each in lacked.items() if each},
    )


def _sources_of(patch: PatchInfo, sources: Sequence[Source], project: Project) -> Sequence[Source]:
    """The file that sets the name, or else its installer's and what that imports from."""
    file, module = (patch.place or "").rpartition(":")[0], (patch.install or "").partition(":")[0]
    homes = [each for each in sources if each.module == module or each.file == project.root / file]
    imported = {name for each in homes for name in each.imported.values()}
    imported |= {name.rpartition(".")[0] for name in imported}
    near = [each for each in sources if each in homes or each.module in imported]
    return (homes if patch.place else near) or sources


def _change(
    names: Sequence[str], oldest: Target, target: Target, apis: Mapping[str, Api]
) -> UpstreamChange | None:
    try:
        found = {name: _of_name(name, oldest, target, apis) for name in names}
    except NoAnswer:  # A target's source does not parse, which its workers report.
        return None
    state = min((state for state, _ in found.values()), key=_WEIGHTIEST_FIRST.index, default=None)
    if state is None:
        return None
    diffs = dict.fromkeys(diff for _, diffs in found.values() for diff in diffs)
    lines = "\n".join(diffs).splitlines()
    if (more := len(lines) - _LONGEST_DIFF) > 0:
        lines[_LONGEST_DIFF:] = [f"... and {more} more lines"]
    alike = tuple(name for name in names if found[name][0] == state)
    return UpstreamChange(state, oldest.id, alike, "\n".join(lines))


def _of_name(
    name: str, oldest: Target, target: Target, apis: Mapping[str, Api]
) -> tuple[UpstreamState | None, list[str]]:
    if not _is_in_mlx_lm(name):  # Most of mlx is compiled, so only its version can tell.
        return "unchanged" if target.mlx and target.mlx == oldest.mlx else None, []
    old, new = apis[oldest.id], apis[target.id]
    was, now = locate(old, name), locate(new, name)
    if was and now:
        if old.root.joinpath(*name.split(".")).is_dir():
            return None, []  # A package, such as mlx_lm.models, names no code.
        diffs = [
            _diff(old, before, oldest.id, new, after, target.id)
            for before, after in _differences(old, was, new, now)
        ]
        return "changed" if diffs else "unchanged", diffs
    if was or now:
        return "gone" if was else "shipped", []
    return "unchanged" if any(locate(api, name) for api in apis.values()) else "absent", []


_Pair = tuple[Code | None, Code | None]


def _differences(old: Api, was: Code, new: Api, now: Code) -> Iterator[_Pair]:
    """The name itself first, and then what is nearest to it."""

    def differ(before: Code | None, after: Code | None) -> bool:
        return not (before and after) or bool(change_between(old, before.symbol, new, after.symbol))

    if is_variable(was) and is_variable(now):
        readers = _paired(readers_of(old, was), readers_of(new, now))
        yield from (pair for pair in readers if differ(*pair))
    waiting, seen = deque[_Pair]([(was, now)]), set()
    while waiting:
        before, after = pair = waiting.popleft()
        if pair in seen:
            continue
        seen.add(pair)
        if differ(before, after):
            yield pair
        if before and after:
            waiting += _paired(called_by(old, before), called_by(new, after))


def _paired(before: Mapping[str, Code], after: Mapping[str, Code]) -> list[_Pair]:
    return [(before.get(key), after.get(key)) for key in {**before, **after}]


def _diff(old: Api, was: Code | None, old_id: str, new: Api, now: Code | None, new_id: str) -> str:
    def label(code: Code | None, id: str) -> str:
        if code is None:
            return id
        nodes = code.owner and code.owner.node, code.symbol.node
        names = filter(None, (getattr(node, "name", None) for node in nodes))
        return f"{id} {'.'.join([code.symbol.module, *names])}"

    texts = old.source(was.symbol if was else None), new.source(now.symbol if now else None)
    labels = label(was, old_id), label(now, new_id)
    return "\n".join(difflib.unified_diff(*texts, *labels, lineterm=""))


def _is_in_mlx_lm(name: str) -> bool:
    return is_mlx_lm(name.replace(":", "."))
