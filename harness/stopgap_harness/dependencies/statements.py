"""What a project's files say of its packages, in one form for every kind of file."""

import json
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from packaging.markers import Marker
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from stopgap_harness import limits
from stopgap_harness.errors import UsageError

MLX_LM = "mlx-lm"
OURS = "mlx-stopgap"
# What reading raises where a file is no TOML, or has a value of the wrong type.
DAMAGE = (AttributeError, KeyError, TypeError, ValueError)
MAC = {
    "sys_platform": "darwin",
    "platform_system": "Darwin",
    "platform_machine": "arm64",
    "platform_release": "24.0.0",
    "extra": "",
}

Role = Literal["needs", "constraint", "override"]
# What is to be run, beyond the project's imports. Each may have an extra or a group of its own.
Purpose = Literal["tests", "server"]


@dataclass(frozen=True)
class Statement:
    name: str
    place: str = ""  # As file:line.
    role: Role = "needs"
    versions: SpecifierSet = field(default_factory=SpecifierSet)
    url: str | None = None
    extras: frozenset[str] = frozenset()
    markers: tuple[Marker, ...] = ()  # All must hold.
    older_ranges: tuple[SpecifierSet, ...] = ()  # Poetry's `||`. `versions` is the newest range.

    @classmethod
    def of(cls, text: str, place: str = "", role: Role = "needs") -> "Statement":
        try:
            parsed = Requirement(text)
        except InvalidRequirement:
            raise UsageError(f"{place}: {text!r} is not a requirement") from None
        markers = (parsed.marker,) if parsed.marker else ()
        name, extras = canonicalize_name(parsed.name), frozenset(parsed.extras)
        return cls(name, place, role, parsed.specifier, parsed.url, extras, markers)

    def __str__(self) -> str:
        extras = f"[{','.join(sorted(self.extras))}]" if self.extras else ""
        return f"{self.name}{extras}{f' @ {self.url}' if self.url else self.versions}"

    @property
    def exact_version(self) -> str | None:
        pins = (each.version for each in self.versions if each.operator in ("==", "==="))
        return next((pin for pin in pins if "*" not in pin), None)

    def allows(self, version: str) -> bool:
        ranges = (self.versions, *self.older_ranges)
        return any(each.contains(version, prereleases=True) for each in ranges)

    def unbounded(self) -> "Statement":
        return replace(self, versions=SpecifierSet(), url=None, older_ranges=())

    def under(self, markers: tuple[Marker, ...]) -> "Statement":
        return replace(self, markers=(*markers, *self.markers))

    def holds_on_a_mac(self, python: str, extra: str = "") -> bool:
        """`python` is a full version."""
        versions = {"python_full_version": python, "python_version": python.rpartition(".")[0]}
        return all(marker.evaluate(MAC | versions | {"extra": extra}) for marker in self.markers)


@dataclass(frozen=True)
class OwnPackage:
    """The project itself, a member of its workspace, or a folder that it depends on."""

    name: str
    version: str
    folder: Path
    scripts: dict[str, str] = field(default_factory=dict, hash=False)


@dataclass
class Stated:
    """All that is read without uv."""

    workspace: Path  # The folder of its lock.
    purposes: Collection[Purpose] = ()
    statements: list[Statement] = field(default_factory=list)
    own: dict[str, OwnPackage] = field(default_factory=dict)
    requires_python: SpecifierSet = field(default_factory=SpecifierSet)
    python_wanted: str | None = None  # By .python-version.
    settings: dict[str, Any] = field(default_factory=dict)  # Of [tool.uv]: indexes and the like.
    lock: Path | None = None
    selection: list[str] = field(default_factory=list)  # Its extras and groups, as uv's options.
    manifests: list[Path] = field(default_factory=list)  # The pyproject.toml files that uv reads.

    def on(self, name: str) -> Iterator[Statement]:
        return (each for each in self.statements if each.name == name)


@dataclass(frozen=True)
class File:
    path: Path
    name: str  # As the user would write it, from the project's folder.
    text: str

    def place_of(self, needle: str, after: str | None = None) -> str:
        """The first line with this text, counting from the key `after` if there is one."""
        key = after and re.search(rf"(?m)^[\s\"']*{re.escape(after)}[\"']?\s*[=:]", self.text)
        for form in (rf"[\"']{re.escape(needle)}[\"']", rf"(?<![\w-]){re.escape(needle)}(?![\w-])"):
            pattern = re.compile(rf"(?m)^[^#\n]*?{form}")
            if found := pattern.search(self.text, key.start() if key else 0):
                return f"{self.name}:{self.text.count(chr(10), 0, found.end()) + 1}"
        return self.name

    def toml(self) -> Any:
        try:
            return limits.parse_toml(self.path, self.text)
        except ValueError as error:
            raise self.damaged(error) from None

    def damaged(self, error: Exception) -> UsageError:
        return UsageError(f"{self.name} is damaged: {error}")


def text_of(path: Path) -> str:
    """Empty if there is no such file. PowerShell's `>` writes UTF-16."""
    kinds: dict[str, limits.Kind] = {"pyproject.toml": "TOML", "setup.py": "Python"}
    kind = kinds.get(path.name, "requirements or lock")
    content = limits.read(path, kind) if path.is_file() else b""
    return content.decode(json.detect_encoding(content), errors="replace")


def valid_version(text: str | None) -> str:
    """0 for one that only a build would work out."""
    try:
        return str(Version(text or "0"))
    except InvalidVersion:
        return "0"
