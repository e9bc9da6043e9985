"""Puts each fault at its stage, by running releases, the default branch and pull requests."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from stopgap_harness.errors import NoAnswer
from stopgap_harness.judging.advice import trimming
from stopgap_harness.judging.verdicts import declared_after, is_unproven
from stopgap_harness.records.catalog import PatchInfo
from stopgap_harness.records.runs import Run
from stopgap_harness.records.tracks import Candidate, Stage, Track
from stopgap_harness.running.accounting import account_for
from stopgap_harness.running.comparing import Comparison, with_starts
from stopgap_harness.running.own_tests import replaced_by
from stopgap_harness.running.pool import Pool
from stopgap_harness.running.searches import Wanted
from stopgap_harness.tracking import fixes
from stopgap_harness.tracking.advice import advice_on
from stopgap_harness.tracking.candidates import candidates_for, tried
from stopgap_harness.tracking.fault_finder import Fault, FaultFinder, Sighting
from stopgap_harness.tracking.fixes import Stretch
from stopgap_harness.tracking.histories import Commits
from stopgap_harness.tracking.upstream import Upstream


async def track(pool: Pool, faults: Sequence[Fault], most_prs: int) -> Run:
    """`most_prs` is how many pull requests may be run for each fault."""
    pool.progress.doing("reading the repository")
    # A tag has no mlx of its own, so a fault of mlx is followed through the published releases.
    of_mlx = [fault for fault in faults if fault.package != "mlx-lm"]
    upstream, finder = Upstream.of(pool.plan.names, bool(of_mlx)), FaultFinder(pool)
    others = [fault for fault in faults if fault not in of_mlx]
    stretches = await fixes.stretches(finder, others, upstream.releases)
    stretches |= await fixes.stretches(finder, of_mlx, upstream.published)
    on_main = dict.fromkeys(faults, Sighting("unclear", "nothing ran, as it could not be fetched"))
    if upstream.main:
        on_main = await finder.look_for_all("git:HEAD", faults)
    tracker = _Tracker(finder, upstream)
    tracks = {each: await tracker.stage(each, stretches[each], on_main[each]) for each in faults}
    waiting = {f: on_main[f] for f in faults if tracks[f].stage in ("unfixed", "unknown")}
    for fault, candidates in (await tracker.candidates(waiting)).items():
        tracks[fault] = await tracker.with_candidates(fault, tracks[fault], candidates, most_prs)
    heads = [sighting for each in faults for sighting in (stretches[each].newest, on_main[each])]
    ids = {each.target.id for each in heads if each and each.target}
    if not ids:
        raise NoAnswer(f"there is nothing to test in {upstream.name}: {on_main[faults[0]].why}")
    return replace(
        pool.new_run(each for each in finder.run.targets if each.id in ids),
        tracks=tuple(
            replace(
                each,
                advice=advice_on(each, fault, pool.plan.project),
                is_patch=bool(fault.patch),
                repository=upstream.name,
                caveats=upstream.caveats,
            )
            for fault, each in tracks.items()
        ),
    )


@dataclass
class _Tracker:
    finder: FaultFinder
    upstream: Upstream

    async def stage(self, fault: Fault, stretch: Stretch, on_main: Sighting) -> Track:
        newest = stretch.newest
        if fault.patch and fault.patch.feature:
            return Track(fault.id, "unknown", why="it is a feature, which no run can show unwanted")
        # A fault that is new on the default branch has had no fix.
        if stretch.releases and (stretch.is_a_fix or on_main.state != "present"):
            return await self._released(fault, stretch, on_main)
        if newest and newest.state == "unclear":
            return Track(fault.id, "unknown", why=f"on the newest release, {newest.why}")
        if on_main.state == "gone":
            return await self._on_main(fault, newest)
        stage: Stage = "unfixed" if on_main.state == "present" else "unknown"
        return Track(fault.id, stage, why=f"on the default branch, {on_main.why}")

    async def _released(self, fault: Fault, stretch: Stretch, on_main: Sighting) -> Track:
        if fault.patch and is_unproven(self.finder.run, fault.patch):
            return Track(fault.id, "unknown", why="it was never seen to be needed")
        release, newest = next(iter(stretch.releases.items()))
        scenarios = [each for each in self.finder.run.scenarios if each.id in fault.scenarios]
        later = declared_after(scenarios, release, {"mlx-lm": release, "mlx": newest.mlx}.get)
        if on_main.state == "present" or later:
            where = later[0] if later else "the default branch"
            return Track(fault.id, "released", stretch.first, why=f"the fault is back on {where}")
        if why := await self._something_else(fault.patch, stretch):
            return Track(fault.id, "released", stretch.first, why=why)
        needs = fixes.requirement(await fixes.causes_of_fix(self.finder, fault, stretch))
        why = f"on {release}, {newest.why or 'it holds'}"
        return Track(fault.id, "released", stretch.first, why=why, drop_when=needs)

    async def _something_else(self, patch: PatchInfo | None, stretch: Stretch) -> str | None:
        """Why a project's patch must stay, though its fault is gone."""
        if not (patch and patch.install):
            return None
        targets = [each.target for each in (stretch.before, stretch.newest) if each and each.target]
        pool, newest = self.finder.pool, targets[-1]
        if patch.scenarios:  # The releases were searched only around those.
            wanted = await with_starts(pool, newest, Wanted(patch, True, "thorough"))
            found = await Comparison(pool, newest, wanted).run()
            if found and (found.error or found.shows_a_change):
                return found.error or f"on {newest.id}, it still changes some generated inputs"
        account = await account_for(pool, self.finder.run, patch, targets)
        return trimming(account.unaccounted) if account.unaccounted else account.error

    async def _on_main(self, fault: Fault, newest: Sighting | None) -> Track:
        repository, main = self.upstream.repository, str(self.upstream.main)
        start = commit = self.upstream.start_of_unreleased()
        before = await self.finder.look(f"git:{start}", fault)
        if "present" not in (before.state, newest and newest.state):
            return Track(fault.id, "unknown", why="it was not seen in this repository")
        if before.state != "gone":
            history = Commits(start, main, repository)
            commit = await fixes.fixing_commit(self.finder, fault, history)
        return Track(fault.id, "on_main", commit, why=repository.subject(commit))

    async def candidates(self, on_main: dict[Fault, Sighting]) -> dict[Fault, list[Candidate]]:
        if not (self.upstream.main and on_main):
            return {}
        pool, replaced = self.finder.pool, {fault: list[str]() for fault in on_main}
        pool.progress.doing("reading the pull requests")
        for fault, sighting in on_main.items():
            if fault.patch and sighting.target and sighting.target.is_ready:
                replaced[fault] = await replaced_by(pool, sighting.target, fault.patch)
        return candidates_for(replaced, self.upstream.repository, self.upstream.main)

    async def with_candidates(
        self, fault: Fault, track: Track, candidates: list[Candidate], most: int
    ) -> Track:
        if track.stage == "unfixed":
            main = str(self.upstream.main)
            candidates[:most] = [
                await tried(self.finder, fault, c, main) if c.fixes is None else c
                for c in candidates[:most]
            ]
        stage = "proposed" if any(each.fixes for each in candidates) else track.stage
        return replace(track, stage=stage, candidates=tuple(candidates))
