"""Divides what an installer changes in mlx-lm into patches."""

import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path

from stopgap_harness.errors import NoAnswer
from stopgap_harness.records.catalog import Arm, PatchInfo
from stopgap_harness.running.own_tests import can_install
from stopgap_harness.running.pool import Pool
from stopgap_harness.running.runner import run_once
from stopgap_harness.running.sides import Side
from stopgap_harness.targets.environments import Testable
from stopgap_harness.wire.jobs import Work


@dataclass
class Entry:
    id: str
    install: str
    names: list[str]  # Dotted.
    replaces: list[str]  # The same, as the table writes them.
    tests: list[str] = field(default_factory=list)
    scenarios: list[str] = field(default_factory=list)


class NotInstalled(NoAnswer):
    pass


async def patches_of(
    pool: Pool, target: Testable, install: str, tests: list[str], taken: Collection[str]
) -> list[Entry]:
    """What one function sets is one patch.

    Of a module's own lines, each replacement is one, and so is all that they add to a class.
    """
    whole = PatchInfo(install, "", "", "unknown", (), (), install=install)
    is_installed = await can_install(pool, target, whole)
    if tests and not is_installed:
        pool.progress.note(f"{install}: trying again after the conftest.py of {tests[0]}")
        is_installed = await can_install(pool, target, replace(whole, tests=tuple(tests)))
    if not is_installed:
        cause = pool.describe(target).install_errors[install]
        raise NotInstalled(f"{install} cannot be installed on {target.id}: {cause}")
    changes = pool.describe(target).changes[install]
    names = changes.in_force
    side = Side(target, Arm("forced", install), {install: install}, names)
    set_by = (await run_once(pool, side, Work("nothing"))).latest.get("set_by", {})
    groups = defaultdict(list)
    for name in names:
        groups[set_by.get(name) or part_of(name, name in changes.added)].append(name)
    entries: list[Entry] = []
    for key, members in groups.items():
        id = _id_for(key, install, is_alone=len(groups) == 1)
        while id in taken or id in [each.id for each in entries]:
            id = f"my-{id}"
        entries.append(Entry(id, install, members, [written(n, target.code()) for n in members]))
    return entries


def part_of(name: str, is_added: bool) -> str:
    """Without the module: the same name in several is one function, and its imports."""
    found = re.search(r"\._*[A-Z].*|\.[^.]*$", name)
    own = found[0][1:] if found else name
    return own.partition(".")[0] if is_added else own


def written(name: str, code: Path) -> str:
    """A dotted name as `replaces` has it. `code` holds upstream's mlx_lm."""
    parts = name.split(".")
    for cut in range(len(parts), 0, -1):
        path = code.joinpath(*parts[:cut])
        if path.with_name(f"{path.name}.py").is_file():
            break
    else:  # In mlx, in a package, or in a module that the project adds.
        classes = (at for at, part in enumerate(parts) if part.lstrip("_")[:1].isupper())
        is_module = name.count(".") == 2 and code.joinpath(*parts[:2]).is_dir()
        cut = next(classes, len(parts) if is_module else len(parts) - 1)
    return ":".join(filter(None, [".".join(parts[:cut]), ".".join(parts[cut:])]))


def id_from(name: str) -> str:
    words = [each.lower() for each in re.findall(r"[A-Z]+(?![a-z])|[A-Za-z0-9][a-z0-9]*", name)]
    return "-".join(each for each in words if each not in ("apply", "install", "patch"))


def _id_for(key: str, install: str, is_alone: bool) -> str:
    source = install.rpartition(":")[2] if is_alone and ":" in install else key
    return id_from(source) or "-".join(re.findall(r"[A-Za-z0-9]+", install.partition(":")[0])[-2:])
