"""Patches in the order in which an operator looks for them: by kind, then by who needs them."""

from collections.abc import Iterable

from mlx_stopgap._core.patch import KINDS
from stopgap_harness.records.catalog import PatchInfo

# By kind, and then by who needs them. The key is "" for patches that do not say.
Groups = dict[str, dict[str, list[PatchInfo]]]


def grouped(patches: Iterable[PatchInfo]) -> Groups:
    groups: Groups = {kind: {} for kind in KINDS}
    for patch in patches:
        groups.setdefault(patch.kind or "", {}).setdefault(patch.needed_by or "", []).append(patch)
    return {kind: by_need for kind, by_need in groups.items() if by_need}


def in_order(patches: Iterable[PatchInfo]) -> list[PatchInfo]:
    groups = (group for by_need in grouped(patches).values() for group in by_need.values())
    return [patch for group in groups for patch in group]


def label(patch: PatchInfo) -> str:
    """As in " (wrong, llama4)", to follow an id."""
    return f" ({patch.kind}, {patch.needed_by})" if patch.kind else ""


def ids(patches: Iterable[PatchInfo]) -> str:
    return ", ".join(patch.id for patch in patches)
