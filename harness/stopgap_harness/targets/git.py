"""Git repositories that commits come from: a clone of the user's, or our copy of a remote."""

import hashlib
import os
import re
import subprocess
import zipfile
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlsplit

from filelock import FileLock
from packaging.version import InvalidVersion, Version

from stopgap_harness.errors import NoAnswer, OutsideTrouble, UsageError
from stopgap_harness.files import cache_folder, typed_path
from stopgap_harness.system.credentials import without_credentials
from stopgap_harness.system.processes import capture

UPSTREAM = "https://github.com/ml-explore/mlx-lm"

_FULL_COMMIT = re.compile(r"[0-9a-f]{40}")
# A remote that stalls counts as unreachable.
_SETTINGS = ("-c", "http.lowSpeedLimit=1", "-c", "http.lowSpeedTime=60", "-c", "gc.auto=0")
# Under a git hook, these would point every command at the hook's own repository.
_LOCATORS = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR")


@dataclass
class Repository:
    """A user's clone is only ever read."""

    folder: Path
    name: str
    url: str | None = field(default=None, repr=False)
    _is_fetched: bool = False

    @classmethod
    def at(cls, place: str) -> "Repository":
        if (folder := typed_path(place)).is_dir():
            repository = cls(folder.resolve(), place)
            if repository._git("rev-parse", "--git-dir").returncode != 0:
                raise UsageError(f"{place} is not a git repository")
            return repository
        name = _public_name(place)
        digest = hashlib.sha256(name.encode()).hexdigest()[:12]
        return cls(cache_folder("repos") / digest, name, place)

    def commit(self, ref: str) -> str:
        """The full commit that a branch, a tag or a hash stands for now."""
        if not ref or ref.startswith("-") or not ref.isprintable() or ":" in ref:
            raise UsageError(f"{ref!r} is not a git ref")
        is_hash = re.fullmatch(r"[0-9a-f]{8,40}", ref)
        if is_hash and (found := self._find(ref)) and found.startswith(ref):
            return found  # It cannot have moved, so this needs no network.
        self._fetch_branches()
        # Branches are fetched as a whole, but our copy of a pull request may be an old one.
        if pull := re.match(r"(?:refs/)?pull/([0-9]{1,9})/head\b", ref):
            self.pull_request(int(pull[1]))
        if not self._find(ref) and (_FULL_COMMIT.fullmatch(ref) or ref.startswith("refs/")):
            self._fetch(f"+{ref}:refs/asked/{ref}", may_be_missing=True)
            ref = f"refs/asked/{ref}" if self.url else ref
        if found := self._find(ref):
            return found
        raise UsageError(f"{self.name} has no branch, tag or commit {ref.split('asked/')[-1]!r}")

    def pull_request(self, number: int) -> str:
        ref = f"refs/pull/{number}/head"
        if self._fetch(f"+{ref}:{ref}", may_be_missing=True) and (found := self._find(ref)):
            return found
        raise UsageError(f"{self.name} has no pull request {number} (no {ref})")

    def fetch_everything(self) -> None:
        """With the pull requests. If this raises, what was fetched before can still be used."""
        try:
            self._fetch_branches()
            self._fetch("+refs/pull/*/head:refs/pull/*/head")
        finally:
            self._is_fetched = True

    def refs(self, pattern: str, *options: str) -> dict[str, str]:
        """What each ref points at, by its name."""
        form = "--format=%(refname) %(objectname)"
        return dict(
            map(str.split, self._read("for-each-ref", form, *options, pattern).splitlines())
        )

    def releases(self) -> dict[str, str]:
        """The `v*` tags by their versions, newest first. Pre-releases do not count."""
        versions = _versions(ref.removeprefix("refs/tags/") for ref in self.refs("refs/tags/v*"))
        return {str(v): versions[v] for v in sorted(versions, reverse=True) if not v.is_prerelease}

    def subjects(self, commit: str) -> dict[str, str]:
        """By commit, of this one and all before it."""
        lines = self._read("log", "--no-show-signature", "--format=%H %s", commit, "--").split("\n")
        return dict(line.split(" ", 1) for line in lines if line)

    def merge_base(self, one: str, other: str) -> str | None:
        return self._git("merge-base", one, other).stdout.strip() or None

    def changed_lines(self, base: str, head: str, paths: Collection[str]) -> str:
        """The diff, with no context, from where `head` left `base`."""
        options = ("--merge-base", "-r", "-U0", "--full-index", "--no-renames")
        return self._git("diff-tree", *options, base, head, "--", *paths).stdout

    def blob(self, id: str) -> str:
        return self._git("cat-file", "blob", id).stdout

    def export(self, commit: str, names: Collection[str] | None, folder: Path) -> None:
        """Write those of the named top-level files and folders that the commit has, or all."""
        listed = self._read("ls-tree", "--full-tree", "--name-only", "-z", commit).split("\0")
        if present := [name for name in listed if name and (names is None or name in names)]:
            archive = folder / "export.zip"
            top = self._read("rev-parse", "--absolute-git-dir").strip()
            self._read("-C", top, "archive", "-0", f"--output={archive}", commit, "--", *present)
            with zipfile.ZipFile(archive) as files:
                files.extractall(folder)
            archive.unlink()

    def top(self) -> Path:
        """Of a work tree."""
        return Path(self._read("rev-parse", "--show-toplevel").removesuffix("\n")).resolve()

    def subject(self, commit: str) -> str:
        return self._read("log", "-1", "--no-show-signature", "--format=%s", commit, "--").strip()

    def is_ancestor(self, older: str, newer: str) -> bool:
        return self._git("merge-base", "--is-ancestor", older, newer).returncode == 0

    def between(self, excluded: Collection[str], newest: str, *options: str) -> list[str]:
        """The commits that lead to `newest` and to none of the excluded ones."""
        lines = self._read("rev-list", *options, newest, "--not", *excluded, "--").splitlines()
        return [line.split()[0] for line in lines]

    def first_release_with(self, commit: str) -> str | None:
        versions = _versions(self._read("tag", "--no-column", "--contains", commit).split())
        return str(min(versions)) if versions else None

    def checked_out(self) -> tuple[str | None, bool]:
        """The commit of a work tree, and whether its mlx_lm has changed since."""
        if self._git("ls-files", "--error-unmatch", "mlx_lm").returncode != 0:
            return None, False
        status = self._read("--no-optional-locks", "status", "--porcelain", "--", "mlx_lm")
        changes = [line for line in status.splitlines() if "__pycache__" not in line]
        return self._find("HEAD"), bool(changes)

    def _find(self, ref: str) -> str | None:
        if not self.folder.exists():
            return None
        found = self._git("rev-parse", "--verify", "-q", "--end-of-options", f"{ref}^{{commit}}")
        return commit if _FULL_COMMIT.fullmatch(commit := found.stdout.strip()) else None

    def _fetch_branches(self) -> None:
        if not self._is_fetched:
            self._fetch("+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*")
            self._fetch("+HEAD:refs/default", may_be_missing=True)
            self._is_fetched = True

    def _fetch(self, *refspecs: str, may_be_missing: bool = False) -> bool:
        if self.url is None:
            return True
        with FileLock(f"{self.folder}.lock"):
            self.folder.mkdir(exist_ok=True)
            self._read("init", "--bare", "--quiet")
            self._read("symbolic-ref", "HEAD", "refs/default")
            for stale in self.folder.rglob("*.lock"):  # Left by an interrupted fetch.
                stale.unlink()
            # The URL is given each time and stored nowhere, as it may hold credentials.
            options = ("--quiet", "--prune", "--no-tags", "--no-write-fetch-head")
            done = self._git("fetch", *options, "--", self.url, *refspecs)
        is_missing = re.search("couldn't find remote ref|not our ref|unadvertised", done.stderr)
        if done.returncode != 0 and not (may_be_missing and is_missing):
            raise OutsideTrouble(f"cannot fetch from {self.name}: {self._cause(done.stderr)}")
        return done.returncode == 0

    def _read(self, *arguments: str) -> str:
        done = self._git(*arguments)
        if done.returncode != 0:
            raise NoAnswer(f"git failed in {self.name}: {self._cause(done.stderr)}")
        return done.stdout

    def _git(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        variables = {name: value for name, value in os.environ.items() if name not in _LOCATORS}
        variables |= {"GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C"}
        if self.url:  # Or git would take a half-made copy for a part of some repository above it.
            variables["GIT_DIR"] = str(self.folder)
        try:
            return capture(["git", *_SETTINGS, *arguments], cwd=self.folder, env=variables)
        except FileNotFoundError:
            raise OutsideTrouble("this needs git, which is not on PATH") from None

    def _cause(self, stderr: str) -> str:
        cause = without_credentials(stderr.strip().partition("\n")[0].removeprefix("fatal: "))
        parts = urlsplit(self.url or "")
        for secret in filter(None, [parts.password or parts.username, parts.query]):
            if secret != "git":
                cause = cause.replace(secret, "...").replace(unquote(secret), "...")
        return cause


def _versions(tags: Iterable[str]) -> dict[Version, str]:
    versions = {}
    for tag in tags:
        with suppress(InvalidVersion):
            versions[Version(tag)] = tag
    return versions


def _public_name(url: str) -> str:
    if "://" not in url:
        if not re.fullmatch(r"(\w[\w.-]*@)?\w[\w.-]*:[^:@]+", url):
            raise UsageError("the repository is neither a folder that exists nor a git URL")
        return url.rpartition("@")[2]
    try:
        parts = urlsplit(url)
        _ = parts.port
    except ValueError:  # The URL is not shown: a password with a slash in it ends up here.
        raise UsageError("the repository's URL has a wrong host or port") from None
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
