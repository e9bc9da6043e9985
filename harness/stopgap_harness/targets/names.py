"""From a target's name on the command line to something that can be tested."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from stopgap_harness.errors import UsageError
from stopgap_harness.files import typed_path
from stopgap_harness.targets import declared
from stopgap_harness.targets.companions import companions_for
from stopgap_harness.targets.environments import Environment, Locked, Testable
from stopgap_harness.targets.git import UPSTREAM, Repository
from stopgap_harness.targets.index import latest_release
from stopgap_harness.targets.interpreters import Interpreter
from stopgap_harness.targets.releases import PINNED, looks_like_release, parse_release
from stopgap_harness.targets.servers import RemoteServer, is_url, parse_url
from stopgap_harness.targets.trees import Tree

_GIT_PREFIXES = ("git:", "pr:", "git+")


@dataclass
class Names:
    repo: str | None = None
    extra_requirements: Sequence[str] = ()
    served_model: str | None = None
    # What a project's own code needs. An interpreter of the user's is taken to have it.
    own_requirements: Sequence[str] = ()
    # By a specifier of mlx-lm's versions, further such requirements.
    target_requirements: Mapping[str, Sequence[str]] = field(default_factory=dict)
    _repositories: dict[str, Repository] = field(default_factory=dict)

    @property
    def requirements(self) -> list[str]:
        return [*self.own_requirements, *self.extra_requirements]

    def own_for(self, version: str | None) -> list[str]:
        fitting = [
            more
            for versions, more in self.target_requirements.items()
            if version and SpecifierSet(versions).contains(version, prereleases=True)
        ]
        return [*self.own_requirements, *chain(*fitting)]

    def target(self, name: str) -> Testable:
        if is_url(name):
            return RemoteServer(parse_url(name), self.served_model)
        if is_git(name):
            repository, commit, requested = self.commit(name)
            return Tree.of_commit(
                repository, commit, self.extra_requirements, requested, self.own_for
            )
        if name != "latest" and not looks_like_release(name) and name.strip():
            path = typed_path(name)
            if path.exists() or ("/" in name and "://" not in name):
                return self._at(path)
            if re.fullmatch(r"[0-9a-f]{7,40}|main|master|HEAD", name):
                raise UsageError(f"{name!r} is not a release: for a git ref, write git:{name}")
        return self.release(release_named(name))

    def release(self, release: str, *more: str) -> Environment:
        own = self.own_for(release)
        return Environment(release, (*self.extra_requirements, *more), tuple(own))

    def usual(self) -> list[Testable]:
        """The targets of a run that names none."""
        return [*map(self.target, PINNED)]

    def current(self) -> Testable:
        """What the project runs on today."""
        return self.release(max(PINNED, key=Version))

    def ends(self, old: str | None, new: str) -> list[Testable]:
        """The two sides of an upgrade."""
        if old is None:
            raise UsageError("give FROM and TO: nothing in this folder requires mlx-lm")
        return [self.target(old), self.target(new)]

    def companions_for(self, trees: Sequence[Path], *more: str) -> Locked:
        """One environment for all these source trees, the newest last."""
        required = [line for tree in trees for line in declared.requirements(tree)]
        return companions_for(required, [*self.requirements, *more])

    def on_mlx(self, target: Testable, mlx: str) -> Tree:
        """The target's code, on another mlx."""
        companions = self.companions_for([target.code()], f"mlx=={mlx}")
        return Tree(f"{target.id} on mlx {mlx}", "folder", target.code(), companions)

    def commit(self, name: str) -> tuple[Repository, str, str]:
        """The repository, the full commit, and the name without any credentials."""
        if name.startswith("git+"):
            url, ref = _split_ref(name.removeprefix("git+"))
            repository = self._repository(url)
            return repository, repository.commit(ref), f"git+{repository.name}@{ref}"
        repository = self.upstream()
        if name.startswith("pr:"):
            if not (number := re.fullmatch(r"pr:#?([0-9]{1,9})", name)):
                raise UsageError(f"{name!r} is not like pr:1225")
            return repository, repository.pull_request(int(number[1])), name
        if name.startswith("git://"):
            raise UsageError("write a repository's URL as git+URL@REF")
        return repository, repository.commit(name.removeprefix("git:")), name

    def upstream(self) -> Repository:
        return self._repository(self.repo or UPSTREAM)

    def _repository(self, place: str) -> Repository:
        if place not in self._repositories:
            self._repositories[place] = Repository.at(place)
        return self._repositories[place]

    def _at(self, path: Path) -> Testable:
        if not path.exists():
            raise UsageError(f"there is no folder or interpreter {path}")
        if (path / "pyvenv.cfg").is_file():
            path = path / "bin" / "python"
        if path.is_dir():
            return Tree.of_folder(path, self.extra_requirements, self.own_for)
        if self.extra_requirements:
            raise UsageError(f"--with cannot change {path}: an interpreter is left as it is")
        return Interpreter.at(path)


def is_git(name: str) -> bool:
    return name.startswith(_GIT_PREFIXES)


def release_named(name: str) -> str:
    return latest_release() if name == "latest" else parse_release(name)


def _split_ref(text: str) -> tuple[str, str]:
    """An @ before the path belongs to the user's name."""
    text = text.partition("#")[0]
    host = re.match(r"[\w+]+://[^/]*|[^/:]*:", text)
    cut = host.end() if host else 0
    path, at, ref = text[cut:].rpartition("@")
    return (text[:cut] + path, ref) if at else (text, "HEAD")
