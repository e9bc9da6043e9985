"""Which patches are compared on a target, on which inputs, and how thoroughly."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from stopgap_harness.records.runs import Outcome, PatchInfo, Target
from stopgap_harness.running.pool import Pool
from stopgap_harness.targets.releases import PINNED
from stopgap_harness.wire.jobs import Observing, Search

# Up to so many, there is time to look for harm on each target, and to try each patch by itself.
_FEW_TARGETS, FEW_PATCHES = 2, 4
EXAMPLES = 30


@dataclass(frozen=True)
class Wanted:
    patch: PatchInfo
    may_go: bool  # Its scenarios hold on stock. Otherwise only harm could change its verdict.
    is_thorough: bool = False
    traced: Sequence[str] = ()  # The folders in which to note the lines that run.
    searches: Sequence[Search] = ()  # For a patch that names no scenario.

    @property
    def shares_the_search(self) -> bool:
        return not (self.may_go or self.is_thorough or self.patch.is_own)


def wanted_on(
    pool: Pool, patch: PatchInfo, target: Target, stock: Mapping[str, Outcome], targets: int
) -> Wanted | None:
    """Inputs take time, so they run where they can decide something."""
    options, is_pinned = pool.plan.options, target.kind == "release" and target.id in PINNED
    outcomes = {stock[id] for id in patch.scenarios if id in stock}
    if "error" in outcomes or not outcomes & {"holds", "violated"}:
        return None
    may_go = not patch.feature and "violated" not in outcomes
    if patch.id in target.install_errors or (
        may_go and is_pinned and _comes_later(pool, patch, target)
    ):
        return None
    if not may_go:
        is_old = is_pinned and target.id != list(PINNED)[-1]
        has_time = targets <= _FEW_TARGETS or patch.is_own or not is_old
        is_on = patch.id in target.gates_on or not patch.feature
        if not (is_on and (options.compare or (has_time and not options.scenarios))):
            return None
    is_small_run = targets <= _FEW_TARGETS and len(pool.plan.selection.patches) <= FEW_PATCHES
    # What our own patches do on the pinned releases is known, and `--compare` checks it anew.
    is_unknown = may_go and (patch.is_own or not is_pinned)
    is_thorough = options.compare or is_small_run or is_unknown
    folders = pool.plan.project.pythonpath if patch.is_own else [pool.workspace.patches]
    return Wanted(patch, may_go, is_thorough, [*map(str, folders)] if options.compare else [])


def _comes_later(pool: Pool, patch: PatchInfo, target: Target) -> bool:
    scenarios = pool.plan.project.catalog.scenarios
    declared = [each for each in scenarios if each.id in patch.scenarios and each.faulty_in]
    return bool(declared) and all(each.begins_after(target) for each in declared)


def task_for(pool: Pool, wanted: Sequence[Wanted]) -> Observing:
    catalog, options = pool.plan.project.catalog, pool.plan.options
    searches: list[Search] = []
    for each in wanted:
        ids = set(each.patch.scenarios)
        # A project's patch is about the same fault as any of ours with which it shares a scenario.
        ids.update(*(p.scenarios for p in catalog.patches if not p.is_own and ids & {*p.scenarios}))
        searches += each.searches or [Search(each.patch.id, sorted(ids), each.is_thorough)]
    named = {id for search in searches for id in search.scenarios}
    # Any of a project's scenario files may add a rule.
    has_own = any(each.patch.is_own for each in wanted)
    scenarios = [each for each in catalog.scenarios if each.id in named or (each.own and has_own)]
    files = sorted({pool.file_of(each) for each in scenarios})
    seed, examples = options.seed or 0, options.examples or EXAMPLES
    return Observing(files, searches, seed=seed, examples=examples, has_own_code=has_own)
