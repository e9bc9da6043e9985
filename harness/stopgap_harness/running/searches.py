"""Which patches are compared on a target, on which inputs, and how thoroughly."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from stopgap_harness.project.catalog import Catalog
from stopgap_harness.records.catalog import PatchInfo
from stopgap_harness.records.runs import Outcome
from stopgap_harness.records.targets import Target
from stopgap_harness.running.pool import Pool
from stopgap_harness.running.witnesses import witnesses_of
from stopgap_harness.targets.releases import PINNED
from stopgap_harness.wire.jobs import Observing, Search
from stopgap_harness.wire.observations import Drawn

_FEW_TARGETS = 2  # Up to so many, there is time to look for harm on each.
EXAMPLES = 30

# Each takes in the one before it: then random inputs, and then every step from a named one.
Depth = Literal["witnesses", "short", "thorough"]


@dataclass(frozen=True)
class Wanted:
    patch: PatchInfo
    may_go: bool  # Its scenarios hold on stock. Otherwise only harm could change its verdict.
    depth: Depth
    starts: Sequence[Drawn] = ()  # For a project's patch, beside those that its scenarios name.

    @property
    def shares_the_search(self) -> bool:
        return not (self.may_go or self.depth == "thorough" or self.patch.is_own)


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
    # Our CI has searched what our own patches do on the pinned releases.
    is_known = is_pinned and target.mlx == PINNED[target.id] and not patch.is_own
    if options.compare or (may_go and not is_known):
        return Wanted(patch, may_go, "thorough")
    is_asked_for = options.seed is not None or options.examples is not None
    return Wanted(patch, may_go, "witnesses" if is_known and not is_asked_for else "short")


def _comes_later(pool: Pool, patch: PatchInfo, target: Target) -> bool:
    scenarios = pool.plan.project.catalog.scenarios
    declared = [each for each in scenarios if each.id in patch.scenarios and each.faulty_in]
    return bool(declared) and all(each.begins_after(target) for each in declared)


def task_for(pool: Pool, wanted: Sequence[Wanted]) -> Observing:
    catalog, options = pool.plan.project.catalog, pool.plan.options
    searches = [_search(catalog, each) for each in wanted]
    named = {id for search in searches for id in search.scenarios}
    # Any of a project's scenario files may add a rule.
    has_own = any(each.patch.is_own for each in wanted)
    scenarios = [each for each in catalog.scenarios if each.id in named or (each.own and has_own)]
    files = sorted({pool.file_of(each) for each in scenarios})
    seed, examples = options.seed or 0, options.examples or EXAMPLES
    return Observing(files, searches, seed=seed, examples=examples, has_own_code=has_own)


def _search(catalog: Catalog, wanted: Wanted) -> Search:
    id, named = wanted.patch.id, set(wanted.patch.scenarios)
    # A project's patch is about the same fault as any of ours with which it shares a scenario.
    ours = [each for each in catalog.patches if not each.is_own and named & {*each.scenarios}]
    witnesses = [witness.drawn_for(id) for each in ours for witness in witnesses_of(each.id)]
    if wanted.depth == "witnesses" and witnesses:
        return Search(id, (), takes_every_step=False, witnesses=witnesses)
    scenarios = sorted(named.union(*(each.scenarios for each in ours)))
    if wanted.depth != "thorough":
        return Search(id, scenarios, False, wanted.starts, witnesses)
    # Our witnesses are where mlx-lm's corners lie, so they serve any patch of the same code.
    kinds = {_kind_of(each) for each in wanted.starts}
    every = (witness.drawn_for(id) for each in catalog.patches for witness in witnesses_of(each.id))
    others = [each for each in every if _kind_of(each) in kinds]
    return Search(id, scenarios, True, wanted.starts, witnesses, others)


def _kind_of(drawn: Drawn) -> tuple[object, ...]:
    return drawn.workload, drawn.input.get("arch"), drawn.input.get("parser")
