"""What can be seen of upstream: its releases, and its repository if that can be had."""

from dataclasses import dataclass

from stopgap_harness.errors import NoAnswer, UsageError
from stopgap_harness.targets import index
from stopgap_harness.targets.git import Repository
from stopgap_harness.targets.names import Names
from stopgap_harness.targets.releases import PINNED


@dataclass(frozen=True)
class Upstream:
    repository: Repository
    main: str | None  # The default branch's commit.
    # By version, each release's name as a target.
    releases: dict[str, str]
    published: dict[str, str]  # The same, as the package index has them.
    caveats: tuple[str, ...]

    @classmethod
    def of(cls, names: Names, needs_published: bool) -> "Upstream":
        repository, caveats, published = names.upstream(), [], list(PINNED)
        try:
            repository.fetch_everything()
        except NoAnswer as error:
            caveats.append(f"Using what was fetched before, if anything: {error}")
        if needs_published or names.repo is None:
            try:
                published += index.releases_after_the_pinned()
            except NoAnswer as error:
                caveats.append(f"Using the pinned releases alone: {error}")
        try:
            main = repository.commit("HEAD")
        except UsageError:
            if repository.url is None:
                raise
            main = None
        releases = by_version = {version: version for version in published}
        if names.repo is not None:
            tags = repository.releases() if main else {}
            releases = {version: f"git:refs/tags/{tag}" for version, tag in tags.items()}
        return cls(repository, main, releases, by_version, tuple(caveats))

    @property
    def name(self) -> str:
        return self.repository.name if self.repository.url else str(self.repository.folder)

    def start_of_unreleased(self) -> str:
        """The last commit of the default branch that the newest tag has too, or else its first."""
        assert self.main
        newest = next(iter(self.repository.releases().values()), None)
        base = newest and self.repository.merge_base(f"refs/tags/{newest}", self.main)
        return base or self.repository.between([], self.main, "--first-parent")[-1]
