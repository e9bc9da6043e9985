"""Runs each check of an upgrade, the cheap ones first."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from stopgap_harness.audit.survey import Audit, ChangedUse
from stopgap_harness.compare.subjects import Subject
from stopgap_harness.judging.assessment import Assessment, assess
from stopgap_harness.records.runs import Run
from stopgap_harness.records.todo import Item
from stopgap_harness.running.matrix import run_matrix
from stopgap_harness.running.options import Options
from stopgap_harness.running.pool import Pool
from stopgap_harness.running.readiness import IMPORT_FAILS, import_trouble
from stopgap_harness.running.serving import Seen
from stopgap_harness.system.text import some
from stopgap_harness.upgrading import breakage, served_patches, todo, unchecked
from stopgap_harness.upgrading.answer import Answer
from stopgap_harness.upgrading.coverage import coverage_of, lines_to_watch
from stopgap_harness.upgrading.differences import Difference
from stopgap_harness.upgrading.effects import items_of
from stopgap_harness.upgrading.judged import Reading, plan_for, with_patches
from stopgap_harness.upgrading.servers import Servers
from stopgap_harness.upgrading.sides import Sides
from stopgap_harness.upgrading.watched_tests import watch_tests


def standing_still(pool: Pool, sides: Sides) -> Answer:
    items, left_out = [*todo.of_the_resolver(sides)], unchecked.of_packages(pool.plan, sides)
    return Answer(pool.plan, sides.names, sides.moved, items, left_out)


@dataclass
class Check:
    pool: Pool
    sides: Sides
    options: Options  # With the patches that -p names.
    with_all: bool
    models: Sequence[Subject]  # For the server.
    reading: Reading = field(default_factory=Reading)
    _audit: Audit = field(default_factory=Audit)
    _running: list[Item] = field(default_factory=list)
    _watched: list[Seen] = field(default_factory=list)  # On TO.
    _bypassed: dict[str, str] = field(default_factory=dict)
    _differences: list[Difference] = field(default_factory=list)

    def run(self) -> Answer:
        pool, sides, project = self.pool, self.sides, self.pool.plan.project
        is_whole = self.with_all or project.stated is None
        answer = Answer(pool.plan, sides.names, sides.moved, is_whole=is_whole)
        pool.progress.doing("reading your source")
        self._audit = breakage.read(project, sides) if project.pythonpath else Audit()
        self._say("By reading", todo.joined([], self._findings))
        self.reading = Reading.of(project, sides.old)
        if not project.serve:  # Otherwise -p may name a patch that only the server shows.
            self._select(answer)
        asyncio.run(self._run(answer, pool.prepare([*sides])))
        return answer

    @property
    def _findings(self) -> list[ChangedUse]:
        return [each for each in self._audit.findings if each.severity != "compatible"]

    async def _run(self, answer: Answer, unbuilt: dict[str, str]) -> None:
        sides = self.sides
        if self.pool.plan.project.serve:
            await self._serve(answer, unbuilt)
            self._select(answer)
        pool = self.pool
        served = await served_patches.judge_all(pool, sides, answer.started)
        run = await run_matrix(pool, [*sides], unbuilt, served=served)
        answer.moved |= _moved_as_workers_saw(run)
        answer.assessment = assess(replace(run, bypassed=self._bypassed, moved=answer.moved))
        await self._check_the_project(answer, answer.assessment)
        answer.unchecked += pool.refused_edits() + unchecked.of_packages(pool.plan, sides)
        answer.unchecked += unchecked.of_the_source(
            sides, answer.breakage, self._audit, self.reading
        )
        self._join(answer, answer.assessment)

    def _select(self, answer: Answer) -> None:
        pool, code = self.pool, self.sides.old.code
        project = self.reading.add_to(pool.plan.project)
        if started := answer.started:
            patches = served_patches.with_those_served(project.catalog.patches, started, code())
            unused = self.reading.unused(patches)
            self._bypassed = served_patches.bypassed(patches, started, unused)
            patches = [
                served_patches.unguessed(p) if p.id in self._bypassed else p for p in patches
            ]
            project = with_patches(project, patches)
        with_ours = self.reading.uses_ours(project)
        answer.plan = plan_for(pool.plan, project, self.options, with_ours, self.with_all)
        self.pool = pool.under(answer.plan)

    async def _serve(self, answer: Answer, unbuilt: dict[str, str]) -> None:
        pool = self.pool
        if unbuilt or any(await asyncio.gather(*(import_trouble(pool, e) for e in self.sides))):
            return
        servers = Servers(pool, self.sides, lines_to_watch(self._findings, pool.plan.project.root))
        answer.served = await servers.compare_all(self.models)
        answer.unchecked += servers.unchecked + unchecked.of_servers(answer.served)
        for each in answer.started:
            where = f", on {each.launch.model}" if each.launch.model else ""
            self._take_in(each.new, each.differences, "your server", where)
        self._say("By running your server", todo.joined(self._running, []))

    async def _check_the_project(self, answer: Answer, assessment: Assessment) -> None:
        pool, (old, new) = self.pool, assessment.run.targets
        if not old.trouble and (trouble := new.trouble or "").startswith(IMPORT_FAILS):
            self._running.append(
                todo.ran(trouble.removeprefix(IMPORT_FAILS), "mlx_lm stops importing")
            )
        elif troubles := assessment.run.outside_troubles if old.trouble or new.trouble else {}:
            answer.unchecked += [f"{' and '.join(ids)}: {why}" for why, ids in troubles.items()]
        elif pool.plan.project.pythonpath:
            pool.progress.doing("importing your modules, and running your tests")
            checked = await breakage.check(pool, self.sides, assessment.run, self._audit)
            answer.breakage = checked.breakage
            self._running += [*todo.of_failures(checked.failures), *todo.of_patches(assessment)]
            if checked.still_passing:
                lines = lines_to_watch(self._findings, pool.plan.project.root)
                self._take_in(
                    *await watch_tests(pool, self.sides, lines, checked.still_passing), "your tests"
                )

    def _take_in(self, seen: Seen, found: list[Difference], what: str, where: str = "") -> None:
        self._watched.append(seen)
        self._differences += found
        self._running += items_of(found, what, where)

    def _join(self, answer: Answer, assessment: Assessment) -> None:
        dead = [p for p in assessment.run.patches if assessment.advice[p.id].step == "dead"]
        failing = {place for each in self._running for place in each.places}
        spans = self.reading.spans_of(dead)
        answer.coverage = coverage_of(
            self._findings, self._watched, self._differences, failing, spans
        )
        found = todo.joined(self._running, self._findings, answer.coverage.open)
        answer.items = [*todo.of_the_resolver(self.sides), *found]
        stored = replace(
            assessment.run,
            todo=tuple(answer.todo),
            unchecked=tuple(answer.unchecked),
        )
        answer.assessment = replace(assessment, run=stored)

    def _say(self, how: str, items: Sequence[Item]) -> None:
        if items:
            self.pool.progress.note(f"{how}: {some([each.cause for each in items], 2)}.")


def _moved_as_workers_saw(run: Run) -> dict[str, tuple[str, str]]:
    old, new = run.targets
    pairs = {name: (old.version_of(name), new.version_of(name)) for name in ("mlx", "transformers")}
    return {name: (was, now) for name, (was, now) in pairs.items() if was and now and was != now}
