"""Accounts for each step of a project's patch that is about to go."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from stopgap_harness.judging.verdicts import verdicts_on
from stopgap_harness.records.accounts import Account
from stopgap_harness.records.catalog import PatchInfo
from stopgap_harness.records.runs import Run
from stopgap_harness.running.leaving_out import Trial, trials_of
from stopgap_harness.running.pool import Pool
from stopgap_harness.running.steps import Reached, Step, places_of, steps_in
from stopgap_harness.running.upstreams_code import are_only_data, statements_under
from stopgap_harness.targets.environments import Testable


async def with_accounts(pool: Pool, run: Run, targets: Sequence[Testable]) -> Run:
    async def accounts_of(patch: PatchInfo) -> list[Account]:
        balanced = [Account(each.id, patch.id, is_made=True) for each in run.targets]
        verdicts = verdicts_on(replace(run, accounts=tuple(balanced)), patch)
        going = [each.target for each in verdicts if each.can_go]
        needing = [each.target for each in verdicts if each.verdict == "needed"]
        made = None
        if going:
            made = await account_for(
                pool, run, patch, [t for t in targets if t.id in needing + going]
            )
        return [
            replace(made, target=each.target)
            if made and each.can_go
            else Account(each.target, patch.id)
            for each in verdicts
        ]

    rows = await asyncio.gather(*(accounts_of(each) for each in run.patches if each.can_be_run))
    return replace(run, accounts=tuple(account for row in rows for account in row))


async def account_for(
    pool: Pool, run: Run, patch: PatchInfo, targets: Sequence[Testable]
) -> Account:
    """A step counts wherever it runs and matters, so it takes the targets that need it too."""
    pool.progress.begin_slow(f"checking each step of {patch.id}, since it may go")
    names = [name.replace(":", ".") for name in run.names_of(patch)]
    books = _Books(pool, patch, names, targets)
    await books.go_through(is_thorough=False)
    if not all(each.is_beyond_inputs for each in books.open_steps()):
        await books.go_through(is_thorough=True)
    account = Account(targets[-1].id, patch.id, is_made=True)
    if not any(each.results for each in books.trials):
        return replace(account, error=next(each.failure for each in books.trials))
    if not (books.reached.functions or are_only_data(names, targets)):
        return replace(account, error="none of the code that it puts in place is in your files")
    return replace(account, unaccounted=places_of(books.open_steps(), pool.plan.project.root))


@dataclass
class _Books:
    pool: Pool
    patch: PatchInfo
    names: Sequence[str]
    targets: Sequence[Testable]
    trials: list[Trial] = field(default_factory=list)
    reached: Reached = field(default_factory=Reached)
    _mattering: set[str] = field(default_factory=set)

    def open_steps(self) -> list[Step]:
        theirs = statements_under(self.names, self.reached, self.targets)
        return [each for each in steps_in(self.reached, theirs) if each.mark not in self._mattering]

    async def go_through(self, is_thorough: bool) -> None:
        trials = [
            trial
            for target in self.targets
            for trial in trials_of(self.pool, target, self.patch, self.names, is_thorough)
        ]
        await asyncio.gather(*(each.run_whole() for each in trials))
        self.trials += trials
        for trial in trials:
            self.reached |= trial.reached
        # An earlier trial gets the steps whose arms have only now all run.
        # A server is slow to start, so it gets only the steps that the others leave open.
        for trial in sorted(self.trials, key=lambda each: each.work.kind == "serving"):
            steps = [each for each in self.open_steps() if each.has_run_whole(self.reached)]
            self._mattering |= await trial.mattering_among({each.mark for each in steps})
