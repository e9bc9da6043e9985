"""The pull requests that may fix a fault, and whether they do."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Literal

from stopgap_harness.records.tracks import Candidate
from stopgap_harness.targets.git import Repository
from stopgap_harness.tracking.diffs import Diffs, files_of
from stopgap_harness.tracking.fault_finder import Fault, FaultFinder

_HEADS = "refs/pull/*/head"
# Upstream squashes a pull request, so all that is left of it is its number in a subject.
_SQUASHED = r"\(#([0-9]+)\)$"
_MERGED = "the default branch already has it"


def candidates_for(
    replaced: Mapping[Fault, Collection[str]], repository: Repository, main: str
) -> dict[Fault, list[Candidate]]:
    """Newest first. `replaced` has the names that each fault's patch replaces."""
    heads = _by_number(repository.refs(_HEADS))
    files = files_of([name for names in replaced.values() for name in names])
    squashes = defaultdict(list)
    for commit, subject in repository.subjects(main).items():
        if number := re.search(_SQUASHED, subject):
            squashes[int(number[1])].append(commit)
    unmerged = _by_number(repository.refs(_HEADS, f"--no-merged={main}"))

    def is_merged(number: int) -> bool:
        # The early history comes from another repository, whose numbers are used again here.
        is_older = (repository.is_ancestor(commit, heads[number]) for commit in squashes[number])
        return number not in unmerged or not all(is_older)

    touched = _touched_by(heads, is_merged, repository, main, files) if files else {}

    def of(fault: Fault) -> Iterator[Candidate]:
        linked = {*_linked(fault.links, repository)}
        for number in sorted(heads, reverse=True):
            ways: dict[Literal["link", "diff"], bool] = {
                "link": number in linked,
                "diff": not touched.get(number, set()).isdisjoint(replaced[fault]),
            }
            if found_by := tuple(filter(ways.get, ways)):
                candidate = Candidate(number, None, heads[number], found_by)
                yield (
                    replace(candidate, fixes=False, why=_MERGED) if is_merged(number) else candidate
                )

    return {fault: [*of(fault)] for fault in replaced}


async def tried(finder: FaultFinder, fault: Fault, candidate: Candidate, main: str) -> Candidate:
    """This runs the pull request's code."""
    head = await finder.look(f"git:{candidate.head}", fault)
    if head.state != "gone":
        return replace(candidate, fixes=False, why=head.why, input=head.input)
    base = finder.pool.plan.names.upstream().merge_base(candidate.head, main)
    before = await finder.look(f"git:{base}", fault) if base else None
    if before and before.state == "present":
        return replace(candidate, fixes=True, why="its base has the fault, and its head does not")
    if before and before.state == "unclear":
        return replace(candidate, fixes=False, why=f"its base cannot be tested: {before.why}")
    return replace(candidate, fixes=False, why="it branched off before the fault existed")


def _touched_by(
    heads: Mapping[int, str],
    is_merged: Callable[[int], bool],
    repository: Repository,
    main: str,
    files: set[str],
) -> dict[int, set[str]]:
    diffs = Diffs(repository)

    def touched(number: int) -> set[str]:
        head = heads[number]
        if is_merged(number) or not diffs.touched(main, head, files):
            return set()
        # Beside a default branch that lags, a head also holds the pull requests merged since.
        marks = ("-1", "--committer=noreply@github.com", "-E", f"--grep={_SQUASHED}")
        (base,) = repository.between([main], head, *marks) or [main]
        return diffs.touched(base, head, files)

    with ThreadPoolExecutor() as threads:
        return dict(zip(heads, threads.map(touched, heads), strict=True))


def _by_number(refs: Mapping[str, str]) -> dict[int, str]:
    numbers = {ref: ref.split("/")[2] for ref in refs}
    return {int(numbers[ref]): head for ref, head in refs.items() if numbers[ref].isdecimal()}


def _linked(links: Collection[str], repository: Repository) -> Iterator[int]:
    for link in links:
        found = re.match(r"(.*)/pull/(\d{1,9})\b", link)
        if found and found[1].endswith(("/mlx-lm", repository.name.removesuffix(".git"))):
            yield int(found[2])
