"""From an installer that a user names to entries for [tool.stopgap]."""

import asyncio
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatch

from stopgap_harness.adoption import evidence
from stopgap_harness.adoption.patches import Entry, patches_of
from stopgap_harness.running.pool import Pool
from stopgap_harness.targets.environments import Testable
from stopgap_harness.wire.sources import is_within


@dataclass
class Discovery:
    entries: list[Entry] = field(default_factory=list)
    test_files: list[str] = field(default_factory=list)
    why_none: str = ""


async def discover(
    pool: Pool,
    target: Testable,
    install: str,
    taken: Collection[str],
    left_out: Sequence[str],
    only_list: bool,
) -> Discovery:
    """Leaves out what the project already has an entry for, and the test files of `left_out`."""
    project = pool.plan.project

    def test_files(words: Sequence[str] = ()) -> list[str]:
        return [
            file
            for file in evidence.test_files(project.root, words)
            if not any(
                fnmatch(file, each) or is_within(file, each.rstrip("/")) for each in left_out
            )
        ]

    pool.progress.note(f"{install}: installing it on {target.id}")
    for_conftest = [] if only_list else test_files()[:1]
    if not (changed := await patches_of(pool, target, install, for_conftest, taken)):
        return Discovery(why_none=f"it changes nothing in mlx-lm on {target.id}")
    same = [patch for patch in project.catalog.patches if patch.install == install]
    entries = [
        entry
        for entry in changed
        if not any(not p.replaces or {*p.replaced_names} & {*entry.names} for p in same)
    ]
    if only_list:
        return Discovery(test_files=test_files(_words(changed)))
    if not entries:
        return Discovery(why_none="it has one already. To look for its tests, delete that first")
    files = test_files(_words(entries))
    pool.progress.note(f"{install}: trying our scenarios, and {len(files)} of your test files")
    for file in files:
        pool.progress.note(f"  {file}")
    await asyncio.gather(
        evidence.add_tests(pool, target, entries, files),
        evidence.add_scenarios(pool, target, entries),
    )
    return Discovery(entries, files)


def _words(entries: Sequence[Entry]) -> list[str]:
    """The class or module that is patched, or a function's own name, and the installer's."""
    owners = [each.rpartition(":")[2].split(".") for entry in entries for each in entry.replaces]
    words = {parts[-1] if parts[0] == "mlx_lm" else parts[0] for parts in owners}
    return sorted(words | {entries[0].install.partition(":")[2]} - {""})
