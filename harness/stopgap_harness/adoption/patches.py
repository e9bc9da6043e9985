"""Divides what an installer changes in mlx-lm into patches."""

import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field

from stopgap_harness.errors import NoAnswer
from stopgap_harness.records.runs import Arm, PatchInfo
from stopgap_harness.running.own_tests import can_install, follow
from stopgap_harness.running.pool import Pool
from stopgap_harness.targets.environments import Testable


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
    whole = PatchInfo(install, "", "", "unknown", (), (), install=install, tests=tuple(tests))
    if not await can_install(pool, target, whole):
        cause = pool.describe(target).install_errors[install]
        raise NotInstalled(f"{install} cannot be installed on {target.id}: {cause}")
    changes = pool.describe(target).changes[install]
    names = changes.in_force
    work = {"installers": {install: install}, "followed": names}
    set_by = (await follow(pool, target, Arm("forced", install), **work)).latest.get("set_by", {})
    groups = defaultdict(list)
    for name in names:
        # The same name in several modules is one function, and its imports.
        own = _own_part(name)
        key = own.partition(".")[0] if name in changes.added else own
        groups[set_by.get(name) or key].append(name)
    entries: list[Entry] = []
    for key, members in groups.items():
        id = _id_for(key, install, is_alone=len(groups) == 1)
        while id in taken or id in [each.id for each in entries]:
            id = f"my-{id}"
        entries.append(Entry(id, install, members, [_written(n, target) for n in members]))
    return entries


def _own_part(name: str) -> str:
    """Without the module."""
    found = re.search(r"\._*[A-Z].*|\.[^.]*$", name)
    return found[0][1:] if found else name


def _written(name: str, target: Testable) -> str:
    parts = name.split(".")
    for cut in range(len(parts), 0, -1):
        path = target.code().joinpath(*parts[:cut])
        if path.with_name(f"{path.name}.py").is_file():
            return ":".join(filter(None, [".".join(parts[:cut]), ".".join(parts[cut:])]))
    return name


def _id_for(key: str, install: str, is_alone: bool) -> str:
    source = install.rpartition(":")[2] if is_alone and ":" in install else key
    words = re.findall(r"[A-Z]+(?![a-z])|[A-Za-z][a-z0-9]*", source)
    kept = [each.lower() for each in words if each.lower() not in ("apply", "install", "patch")]
    return "-".join(kept or re.findall(r"[A-Za-z0-9]+", install.partition(":")[0])[-2:])
