"""From the installers that a user names to entries for [tool.stopgap]."""

import asyncio
from collections.abc import Sequence
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version

from stopgap_harness.adoption import evidence
from stopgap_harness.adoption.patches import Entry, patches_of
from stopgap_harness.project.pins import pin_in
from stopgap_harness.running.pool import Pool
from stopgap_harness.targets import declared
from stopgap_harness.targets.environments import Testable
from stopgap_harness.targets.releases import PINNED, looks_like_release


def current_releases(root: Path) -> list[str]:
    """The releases that the project may run on today, the likeliest first."""
    if (pin := pin_in(root)) and looks_like_release(pin):
        return [pin]
    bounds = {str(canonicalize_name(each.name)): each.specifier for each in declared.listed(root)}
    newest_first = sorted(PINNED, key=Version, reverse=True)
    fitting = [
        release
        for release in newest_first
        if all(
            v in bounds[p]
            for p, v in (("mlx-lm", release), ("mlx", PINNED[release]))
            if p in bounds
        )
    ]
    return fitting or newest_first


async def discover(pool: Pool, target: Testable, installers: Sequence[str]) -> list[Entry]:
    """Leaves out what the project already has an entry for."""
    project, found = pool.plan.project, list[Entry]()
    root, known = project.root, project.catalog.patches
    by_installer = []
    for install in installers:
        taken = [each.id for each in known] + [each.id for each in found]
        entries = await patches_of(pool, target, install, evidence.test_files(root)[:1], taken)
        same = [patch for patch in known if patch.install == install]
        entries = [
            entry
            for entry in entries
            if not any(not p.replaces or {*p.replaced_names} & {*entry.names} for p in same)
        ]
        found += entries
        by_installer += [entries] * bool(entries)

    async def add_evidence(entries: list[Entry]) -> None:
        # The class or module that is patched, or a function's own name.
        owners = [
            each.rpartition(":")[2].split(".") for entry in entries for each in entry.replaces
        ]
        words = {parts[-1] if parts[0] == "mlx_lm" else parts[0] for parts in owners}
        words |= {entries[0].install.partition(":")[2]} - {""}
        files = evidence.test_files(root, sorted(words))
        await asyncio.gather(
            evidence.add_tests(pool, target, entries, files),
            evidence.add_scenarios(pool, target, entries),
        )

    pool.progress.doing("looking for the tests and scenarios that reach each patch")
    await asyncio.gather(*map(add_evidence, by_installer))
    return found
