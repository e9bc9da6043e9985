"""What a reader should know before trusting the verdicts: mostly on a project's own patches."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

from stopgap_harness.records.runs import Run
from stopgap_harness.records.targets import Target
from stopgap_harness.targets.releases import YANKED


@dataclass(frozen=True)
class Note:
    kind: str
    subject: str
    target: str | None
    message: str


def notes_on(run: Run) -> list[Note]:
    notes = [note for target in run.targets_by_release() for note in _about_changes(run, target)]
    for target in run.targets:
        if target.kind == "release" and target.id in YANKED:
            message = f"this release was yanked: {YANKED[target.id]}"
            notes.append(Note("yanked", target.id, target.id, message))
    for result in run.results:
        if result.arm == "stock" and (unchecked := result.metrics.get("unchecked")):
            message = f"{result.scenario} left unchecked: {unchecked}"
            notes.append(Note("unchecked", result.scenario, result.target, message))
    for id in never_violated(run):
        message = f"{id} was never seen violated on any target, so it proves nothing"
        notes.append(Note("never_violated", id, None, message))
    return notes


def never_violated(run: Run) -> list[str]:
    """Of a project's own scenarios, and those that its patches lean on."""
    leaned_on = {id for p in run.patches if p.is_own and not p.feature for id in p.scenarios}
    seen = {r.scenario for r in run.all_results if (r.arm, r.outcome) == ("stock", "violated")}
    return [s.id for s in run.scenarios if (s.own or s.id in leaned_on) and s.id not in seen]


def _about_changes(run: Run, target: Target) -> Iterator[Note]:
    own, changed = {patch.id for patch in run.patches if patch.is_own}, run.changes_on(target)
    for patch in run.patches:
        changes = changed.get(patch.id)
        # A patch of one object changes no class, and `replaces` says what a patch is to set.
        if not (changes and patch.is_own) or patch.takes or changes.replaced:
            continue
        if not changes.added:
            yield Note(
                "changed_nothing", patch.id, target.id, f"{patch.id} changed nothing in mlx-lm"
            )
        elif not patch.replaces:
            message = (
                f"{patch.id} replaced nothing in mlx-lm, and only added {', '.join(changes.added)}"
            )
            yield Note("replaced_nothing", patch.id, target.id, message)
    for one, other in combinations(sorted(changed), 2):
        shared = sorted({*changed[one].replaced} & {*changed[other].replaced})
        if shared and own & {one, other}:
            message = f"{one} and {other} both replace {', '.join(shared)}"
            yield Note("same_attribute", one if one in own else other, target.id, message)
