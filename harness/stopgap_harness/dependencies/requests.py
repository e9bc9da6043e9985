"""One question to uv. It is put as a small project of its own, so the real one is not touched."""

import platform
import re
import sys
import tempfile
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from importlib.metadata import PathDistribution
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import tomlkit

from stopgap_harness.dependencies.pythons import Python
from stopgap_harness.dependencies.statements import Role, Statement
from stopgap_harness.targets import locks
from stopgap_harness.targets.uv import UvFailed, run_uv

_FOR_A_MAC = ("--python-platform", "aarch64-apple-darwin")
_NEWEST_MACOS = "26.0"
_PIN = re.compile(r"(?m)^([\w.-]+)(?:==| @ )(\S+)[^#\n]*(?:# via (.*))?")


@dataclass(frozen=True)
class Stub:
    """Stands for a package whose code we have, so that it is neither built nor downloaded."""

    version: str
    requires: Sequence[str] = ()


@dataclass(frozen=True)
class Resolution:
    pins: dict[str, str]  # A version or a URL, by name.
    users: dict[str, set[str]]  # For each, the packages that require it.

    def line(self, name: str) -> str:
        return f"{name}{' @ ' if ':' in self.pins[name] else '=='}{self.pins[name]}"

    def needed_by(self, *names: str) -> set[str]:
        """With those that are named."""
        found = set(names) & self.pins.keys()
        while more := {name for name, users in self.users.items() if users & found} - found:
            found |= more
        return found

    def needing(self, *names: str) -> set[str]:
        """With those that are named."""
        found = set(names) & self.pins.keys()
        while more := {user for name in found for user in self.users[name]} - found:
            found |= more
        return found


@dataclass(frozen=True)
class Request:
    python: Python
    settings: Mapping[str, Any]  # Of [tool.uv].
    statements: Sequence[Statement] = ()
    stubs: Mapping[str, Stub] = field(default_factory=dict)
    excluded: frozenset[str] = frozenset()
    preferred: Mapping[str, str] = field(default_factory=dict)

    def only(self, *texts: str) -> "Request":
        return replace(self, statements=[*map(Statement.of, texts)])

    def for_a_mac(self, *options: str) -> Resolution:
        """For this Mac, or else for the oldest macOS that has the wheels."""
        if sys.platform == "darwin":
            return self.resolve(*_FOR_A_MAC, *options, macos=platform.mac_ver()[0])
        try:
            return self.resolve(*_FOR_A_MAC, *options, macos=locks.OLDEST_MACOS)
        except UvFailed as error:
            if "macosx_" not in str(error):
                raise
        return self.resolve(*_FOR_A_MAC, *options, macos=_NEWEST_MACOS)

    def resolve(self, *options: str, macos: str | None = None) -> Resolution:
        with self._project() as folder:
            output = folder / "pins.txt"  # uv keeps the versions in its output file where it can.
            liked = (f"{name}=={pin}\n" for name, pin in self.preferred.items() if ":" not in pin)
            output.write_text("".join(liked))
            style = ("--no-header", "--annotation-style", "line", "--output-file", output)
            self._run(folder, "compile", "pyproject.toml", *style, *options, macos=macos)
            found = _PIN.findall(output.read_text("utf-8"))
        pins = {name: self.stubs[name].version if name in self.stubs else v for name, v, _ in found}
        return Resolution(pins, {name: {*via.split(", ")} & pins.keys() for name, _, via in found})

    def files(self) -> list[dict[str, Any]]:
        """What the index has of each, for any platform, as the entries of a pylock.toml."""
        with self._project() as folder:
            output = folder / "pylock.toml"
            options = ("--universal", "--no-deps", "--python-version", self.python.version)
            self._run(folder, "compile", "pyproject.toml", *options, "--output-file", output)
            entries: list[dict[str, Any]] = tomllib.loads(output.read_text("utf-8"))["packages"]
        return entries

    def metadata(self) -> Iterator[PathDistribution]:
        """Of each that is named, as a Mac gets it. It can be read until the next is asked for."""
        with self._project() as folder:
            into = ("--target", folder / "packages", "--no-deps", *_FOR_A_MAC)
            self._run(folder, "install", "-r", "pyproject.toml", *into, macos=_NEWEST_MACOS)
            yield from map(PathDistribution, folder.glob("packages/*.dist-info"))

    def install(self, python: Path) -> None:
        with self._project() as folder:
            self._run(folder, "install", "-r", "pyproject.toml", "--no-deps", "--python", python)

    def _run(self, folder: Path, *arguments: str | Path, macos: str | None = None) -> None:
        python = () if "--python" in arguments else ("--python", self.python.path)
        command = ("pip", *arguments, *python, "--directory", folder)
        variables = {"MACOSX_DEPLOYMENT_TARGET": macos} if macos else {}
        run_uv(*command, variables=variables)

    @contextmanager
    def _project(self) -> Iterator[Path]:
        def texts(role: Role) -> list[str]:
            having = (each for each in self.statements if each.role == role)
            kept = (e for e in having if role == "needs" or e.name not in self.stubs)
            return [str(each) for each in kept if each.name not in self.excluded]

        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            overrides = [f"{n} @ {_wheel(folder, n, stub)}" for n, stub in self.stubs.items()]
            overrides += [f"{name} ; sys_platform == 'none'" for name in sorted(self.excluded)]
            limits = {
                "constraint-dependencies": texts("constraint"),
                "override-dependencies": texts("override") + overrides,
            }
            project = {"name": "stopgap-request", "version": "0", "dependencies": texts("needs")}
            document = {"project": project, "tool": {"uv": {**self.settings, **limits}}}
            (folder / "pyproject.toml").write_text(tomlkit.dumps(document), "utf-8")
            yield folder


def _wheel(folder: Path, name: str, stub: Stub) -> str:
    stem = f"{name.replace('-', '_')}-{stub.version}"
    fields = [f"Name: {name}", f"Version: {stub.version}"]
    fields += [f"Requires-Dist: {each}" for each in stub.requires]
    with ZipFile(path := folder / f"{stem}-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{stem}.dist-info/METADATA", "\n".join(["Metadata-Version: 2.1", *fields]))
    return path.as_uri()
