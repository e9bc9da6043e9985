"""What a bisection walks: the published releases, or a repository's commits."""

import re
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from packaging.version import InvalidVersion, Version

from stopgap_harness.errors import UsageError
from stopgap_harness.targets import index, sources
from stopgap_harness.targets.git import Repository
from stopgap_harness.targets.names import Names, is_git, release_named
from stopgap_harness.targets.releases import looks_like_release, parse_release


class History(Protocol):
    old: str
    new: str

    def suspects(self, like_old: Collection[str], like_new: str) -> list[str]:
        """The points that may be the first like NEW, best to test first. `like_new` is one."""

    def oldest_first(self, like_old: Collection[str], like_new: str) -> list[str]: ...

    def source(self, point: str) -> Path: ...

    def subject(self, point: str) -> str | None: ...

    def first_release_with(self, point: str) -> str | None: ...


@dataclass
class Releases:
    old: str
    new: str
    later: list[str]

    def suspects(self, like_old: Collection[str], like_new: str) -> list[str]:
        left = self.oldest_first(like_old, like_new)
        return sorted(left, key=lambda point: abs(2 * left.index(point) + 2 - len(left)))

    def oldest_first(self, like_old: Collection[str], like_new: str) -> list[str]:
        after = max(map(Version, like_old))
        return [point for point in self.later if after < Version(point) <= Version(like_new)]

    def source(self, point: str) -> Path:
        return sources.of_release(point)

    def subject(self, point: str) -> None:
        return None

    def first_release_with(self, point: str) -> str:
        return point


@dataclass
class Commits:
    old: str
    new: str
    repository: Repository

    def suspects(self, like_old: Collection[str], like_new: str) -> list[str]:
        return self.repository.between(like_old, like_new, "--bisect-all")

    def oldest_first(self, like_old: Collection[str], like_new: str) -> list[str]:
        return self.repository.between(like_old, like_new, "--topo-order", "--reverse")

    def source(self, point: str) -> Path:
        return sources.of_commit(self.repository, point)

    def subject(self, point: str) -> str:
        return self.repository.subject(point)

    def first_release_with(self, point: str) -> str | None:
        return self.repository.first_release_with(point)


async def narrow(
    history: History, test: Callable[[str], Awaitable[str]], *, old: str, new: str
) -> list[str]:
    """The points that may be the first where `test` gives `new`, oldest first. The last gives it.

    There are several only if it gives neither `old` nor `new` for the others.
    """
    like_old, like_new, tested = [history.old], history.new, {history.new}
    while untested := [p for p in history.suspects(like_old, like_new) if p not in tested]:
        tested.add(point := untested[0])
        if (answer := await test(point)) == new:
            like_new = point
        elif answer == old:
            like_old.append(point)
    return history.oldest_first(like_old, like_new)


def mlx_between(old: str, new: str) -> Releases | None:
    """For ends like mlx==0.31.2."""
    ends = [re.fullmatch(r"\s*mlx\s*==\s*(.*)", end) for end in (old, new)]
    if not any(ends):
        return None
    try:
        first, last = (Version(end[1] if end else "") for end in ends)
    except InvalidVersion:
        raise UsageError("to walk mlx's releases, write both ends like mlx==0.31.2") from None
    return _releases(str(first), str(last), "mlx")


def _releases(old: str, new: str, package: str) -> Releases:
    if Version(old) >= Version(new):
        raise UsageError(f"OLD must come before NEW, and {old} does not come before {new}")
    return Releases(old, new, index.releases_between(old, new, package))


def history_between(old: str, new: str, names: Names) -> History:
    """Releases if both ends are releases and no repository is given. Otherwise commits."""
    if names.repo is None and all(e == "latest" or looks_like_release(e) for e in (old, new)):
        return _releases(release_named(old), release_named(new), "mlx-lm")
    (repository, first, _), (other, last, _) = (_commit(end, names) for end in (old, new))
    if other is not repository:
        raise UsageError("both ends must be in one repository: name it with --repo")
    if first == last or not repository.is_ancestor(first, last):
        raise UsageError(f"OLD must be an ancestor of NEW, and {first[:10]} is none of {last[:10]}")
    return Commits(first, last, repository)


def _commit(end: str, names: Names) -> tuple[Repository, str, str]:
    """An end may be a bare ref, and a release stands for its tag."""
    if is_git(end):
        return names.commit(end)
    if end == "latest":
        return names.commit(f"git:v{release_named(end)}")
    try:
        return names.commit(f"git:{end}")
    except UsageError:
        if not looks_like_release(end):
            raise
        return names.commit(f"git:v{parse_release(end)}")
