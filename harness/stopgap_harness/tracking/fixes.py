"""Where a fault went: in which release, through which package, or in which commit."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from packaging.version import Version

from stopgap_harness.errors import NoAnswer
from stopgap_harness.targets import index
from stopgap_harness.targets.git import Repository
from stopgap_harness.targets.trees import Tree, allows_mlx
from stopgap_harness.tracking.diffs import Diffs, files_of
from stopgap_harness.tracking.fault_finder import Fault, FaultFinder, Sighting, State
from stopgap_harness.tracking.histories import Commits, Releases, narrow

# A fault that no release has ever had would otherwise be looked for in all of them.
_MOST_RELEASES = 12

# By package, the first version with which it is as it is now.
Causes = dict[str, str]


@dataclass
class Stretch:
    """The releases, up to the newest, that lack a fault."""

    releases: dict[str, Sighting] = field(default_factory=dict)  # Newest first.
    before: Sighting | None = None  # On the release before them.

    @property
    def first(self) -> str | None:
        return next(reversed(self.releases), None)

    @property
    def newest(self) -> Sighting | None:
        return next(iter(self.releases.values()), self.before)

    @property
    def is_a_fix(self) -> bool:
        return bool(self.releases and self.before and self.before.state == "present")


async def stretches(
    finder: FaultFinder, faults: Sequence[Fault], releases: Mapping[str, str]
) -> dict[Fault, Stretch]:
    """`releases` has each one's name as a target. One by one, since a fix can be reverted."""
    found = {fault: Stretch() for fault in faults}
    for release in sorted(releases, key=Version, reverse=True)[:_MOST_RELEASES]:
        if waiting := [fault for fault in faults if found[fault].before is None]:
            for fault, sighting in (await finder.look_for_all(releases[release], waiting)).items():
                if sighting.state == "gone":
                    found[fault].releases[release] = sighting
                else:
                    found[fault].before = sighting
    return found


async def causes_of_fix(finder: FaultFinder, fault: Fault, stretch: Stretch) -> Causes:
    assert stretch.first
    if not (stretch.is_a_fix and stretch.before):
        return {"mlx-lm": stretch.first}
    after = stretch.releases[stretch.first]
    return await causes_of_change(finder, fault, stretch.before, after, stretch.first)


def requirement(causes: Causes) -> str:
    return " and ".join(f"{package}>={version}" for package, version in causes.items())


async def causes_of_change(
    finder: FaultFinder, fault: Fault, before: Sighting, after: Sighting, release: str
) -> Causes:
    """`release` is the later one. Where mlx differs too, each runs on the other's."""
    old, new = before.target, after.target
    if not (old and new and before.mlx and after.mlx) or before.mlx == after.mlx:
        return {"mlx-lm": release}
    crossed = await finder.look(Tree.on_packages_of(new, old, after.mlx), fault)
    if crossed.state == after.state:
        return {"mlx": await _first_mlx(finder, fault, before, after)}
    is_enough = crossed.state == before.state
    if allows_mlx(new.code(), before.mlx):
        back = await finder.look(Tree.on_packages_of(old, new, before.mlx), fault)
        is_enough = back.state == after.state
    return {"mlx-lm": release} | ({} if is_enough else {"mlx": after.mlx})


async def _first_mlx(finder: FaultFinder, fault: Fault, before: Sighting, after: Sighting) -> str:
    target, old, new = before.target, before.mlx, after.mlx
    assert target and old and new

    async def state_on(mlx: str) -> State:
        tree = finder.pool.plan.names.on_mlx(target, mlx)
        return (await finder.look(tree, fault)).state

    with suppress(NoAnswer):  # With no package index, the later mlx is all that is known.
        if later := index.releases_between(old, new, "mlx"):
            history = Releases(old, new, later)
            return (await narrow(history, state_on, old=before.state, new=after.state))[-1]
    return new


async def fixing_commit(finder: FaultFinder, fault: Fault, history: Commits) -> str:
    """The first of the history's commits from which the fault stays away."""

    async def state_on(commit: str) -> State:
        return (await finder.look(f"git:{commit}", fault)).state

    fix = (await narrow(history, state_on, old="present", new="gone"))[-1]
    for later in _reworking(history.repository, fix, history.new):
        if await state_on(later) == "present":  # That fix was reverted, so another came after it.
            return await fixing_commit(
                finder, fault, Commits(later, history.new, history.repository)
            )
    return fix


def _reworking(repository: Repository, commit: str, newest: str) -> list[str]:
    """The later commits that touch a function that this one does. Newest first."""
    diffs = Diffs(repository)
    names = diffs.touched(f"{commit}^", commit)
    innermost = {name for name in names if not any(n.startswith(f"{name}.") for n in names)}
    return [
        later
        for later in repository.between([commit], newest, "--ancestry-path")
        if innermost and innermost & diffs.touched(f"{later}^", later, files_of(innermost))
    ]
