"""The packages in a project's lock. uv reads its own, and the others are much alike."""

import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from packaging.markers import Marker
from packaging.specifiers import SpecifierSet

from stopgap_harness.dependencies.requirement_files import RequirementFiles
from stopgap_harness.dependencies.statements import DAMAGE, File, Stated, Statement, text_of
from stopgap_harness.targets.uv import UvFailed, run_uv


def locked(stated: Stated) -> list[Statement]:
    """As constraints, for every platform. One from a URL has its version too, if that is known."""
    if (lock := stated.lock) is None:
        return []
    if lock.suffix == ".txt":
        return [*RequirementFiles(lock.parent).read(lock, "constraint")]
    file = File(lock, lock.name, text_of(lock))
    try:
        document = file.toml()
        if lock.name == "uv.lock":
            document = replace(file, text=_exported(stated, lock)).toml()
        entries = document.get("package") or document.get("packages", [])
        return [_statement(each, file) for each in entries]
    except (*DAMAGE, UvFailed) as error:
        raise file.damaged(error) from None


def _exported(stated: Stated, lock: Path) -> str:
    with tempfile.TemporaryDirectory() as folder:
        for file in (lock, *stated.manifests):
            if file.is_file() and file.is_relative_to(stated.workspace):
                copy = Path(folder, file.relative_to(stated.workspace))
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, copy)
        output = Path(folder, "pylock.toml")
        run_uv(
            *("export", "--directory", folder, "--frozen", "--offline", "--no-config"),
            *("--format", "pylock.toml", "--output-file", output, "--no-default-groups"),
            *stated.selection,
        )
        return output.read_text("utf-8")


def _statement(entry: dict[str, Any], file: File) -> Statement:
    url = _url(entry, file.path.parent)
    version = entry.get("version") if url else entry["version"]
    return replace(
        Statement.of(entry["name"], file.name, "constraint"),
        versions=SpecifierSet(f"=={version}" if version else ""),
        url=url,
        markers=tuple(map(Marker, _markers(entry))),
    )


def _markers(entry: dict[str, Any]) -> Iterator[str]:
    marker = entry.get("marker") or entry.get("markers")
    if isinstance(marker, dict):  # Poetry's, by group.
        marker = " or ".join(f"({each})" for each in marker.values())
    # Which extras are installed is decided by the requirements.
    if marker and "extra" not in marker and "dependency_groups" not in marker:
        yield marker


def _url(entry: dict[str, Any], folder: Path) -> str | None:
    match entry:
        case (
            {"vcs": {"url": url, "commit-id": commit} as table}  # pylock.toml
            | {"source": {"type": "git", "url": url, "resolved_reference": commit} as table}
            | ({"git": url, "revision": commit} as table)  # PDM
        ):
            inside = f"#subdirectory={table['subdirectory']}" if "subdirectory" in table else ""
            return f"git+{url}@{commit}{inside}"
        case (
            {"directory": {"path": path}}
            | {"archive": {"path": path}}
            | {"source": {"type": "directory" | "file", "url": path}}
            | {"path": path}
        ):
            return (folder / str(path)).resolve().as_uri()
        case {"archive": {"url": url}} | {"source": {"type": "url", "url": url}} | {"url": url}:
            return str(url)
    return None
