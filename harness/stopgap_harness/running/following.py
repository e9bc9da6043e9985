"""Where a worker is to look for a patch's code."""

from collections.abc import Sequence

from stopgap_harness.records.catalog import PatchInfo
from stopgap_harness.running.pool import Pool
from stopgap_harness.wire.sources import package_of
from stopgap_harness.wire.steps import Following


def following_of(pool: Pool, patch: PatchInfo, names: Sequence[str] = ()) -> Following:
    """`names` are those of mlx-lm that a project's patch sets, dotted."""
    compiled = str(pool.workspace.library / "marked")
    if not patch.is_own:
        ours = pool.workspace.patches
        files = sorted(map(str, [*ours.glob("[!_]*.py"), *ours.glob("_shared/*.py")]))
        return Following([str(ours)], takes_all=True, compiled=compiled, files=files)
    # Otherwise the rest of its installer is other patches.
    is_whole = bool(patch.takes) or not patch.replaces
    folders = [*map(str, pool.plan.project.pythonpath)]
    package = patch.install and package_of(patch.install)
    return Following(folders, package, names, is_whole, is_whole, compiled)
