"""All that an upgrade has found, and the exit status that follows."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from stopgap_harness.compare.findings import Findings
from stopgap_harness.errors import Exit, worst
from stopgap_harness.judging.assessment import Action, Assessment
from stopgap_harness.records.catalog import GATED
from stopgap_harness.records.todo import Item
from stopgap_harness.running.plan import Plan
from stopgap_harness.upgrading.breakage import Breakage, is_listed
from stopgap_harness.upgrading.coverage import Coverage
from stopgap_harness.upgrading.patches import Upgrade, compare
from stopgap_harness.upgrading.servers import Served


@dataclass
class Answer:
    plan: Plan
    names: dict[str, str]  # "from" and "to".
    moved: dict[str, tuple[str, str]]
    items: list[Item] = field(default_factory=list)  # With those that are accepted.
    unchecked: list[str] = field(default_factory=list)
    is_whole: bool = False  # Whether stock's own regressions count.
    assessment: Assessment | None = None  # None if nothing moved.
    breakage: Breakage | None = None
    coverage: Coverage = field(default_factory=Coverage)
    served: list[Served] = field(default_factory=list)
    models: Findings = field(default_factory=Findings)

    @property
    def todo(self) -> list[Item]:
        return [each for each in self.items if each.id not in self.plan.project.accept]

    @property
    def patches(self) -> Upgrade:
        if self.assessment is None:
            return Upgrade([], [], [], [], {}, [])
        return compare(self.assessment, *self.assessment.run.targets)

    @property
    def actions(self) -> list[Action]:
        """Those that count."""
        found = self.assessment.actions if self.assessment else []
        ours = {each.id for each in self.plan.project.catalog.scenarios if not each.own}
        about_stock = [e for e in found if e.kind in ("undeclared_fault", "fault_gone")]
        return [e for e in found if self.is_whole or not (e in about_stock and e.subject in ours)]

    @property
    def started(self) -> list[Served]:
        """The servers that served on FROM. Any other shows nothing, of its patches either."""
        return [each for each in self.served if not each.old.trouble]

    @property
    def servers_not_run(self) -> list[Served]:
        """For each command that started on none of its models, the first attempt."""
        started = {each.launch.command for each in self.started}
        failed = (each for each in reversed(self.served) if each.launch.command not in started)
        return [*{each.launch.command: each for each in failed}.values()]

    @property
    def exit_status(self) -> Exit:
        return Exit.INTERRUPTED if self.models.interrupted else worst(self._statuses())

    def _statuses(self) -> Iterator[Exit]:
        project = self.plan.project
        yield Exit.ACTION_NEEDED if self.todo or self.actions else Exit.AS_DECLARED
        if (own := self.models.only(project.models)).replies:
            yield own.exit_status
        if self.assessment is None:
            return
        run = self.assessment.run
        patched = run.results_of(run.targets[1], GATED)
        if self.is_whole and any(patched[id].outcome != "holds" for id in self.patches.broke):
            yield Exit.ACTION_NEEDED
        if project.stated is None:
            yield self.assessment.exit_status
        lacks_a_server = self.servers_not_run or (project.serve and not self.served)
        lacks_a_test = self.breakage and any(is_listed(n, project) for n in self.breakage.unchecked)
        if run.outside_troubles or self.assessment.unsaved or lacks_a_server or lacks_a_test:
            yield Exit.NO_ANSWER
