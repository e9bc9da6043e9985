"""Joins stored runs. A newer result replaces only the same one, and what cannot stay is named."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from typing import TypeVar

from stopgap_harness.errors import UsageError
from stopgap_harness.judging.verdicts import verdict_on
from stopgap_harness.records.benchmarks import Bench
from stopgap_harness.records.catalog import PatchInfo
from stopgap_harness.records.hunts import Hunt
from stopgap_harness.records.own_tests import OwnTest
from stopgap_harness.records.runs import Result, Run
from stopgap_harness.records.targets import Target
from stopgap_harness.reports.sentences import conditions

Item = TypeVar("Item")
Skip = Callable[[str], None]


def by_conditions(runs: Sequence[Run]) -> list[list[Run]]:
    """Sort runs into groups that can be merged: of one device, platform, model and `--with`."""
    groups = defaultdict(list)
    for run in runs:
        groups[next((conditions(run, each) for each in run.targets_by_release()), "")].append(run)
    return [groups[key] for key in sorted(groups)]


def merge(runs: Sequence[Run], skip: Skip) -> Run:
    """Takes runs oldest first, and tells `skip` of whatever it leaves out."""
    settings = {conditions(run, target) for run in runs for target in run.targets_by_release()}
    if len(settings) > 1:
        raise UsageError(f"one verdict cannot mix runs on {' and on '.join(sorted(settings))}")
    benched = [run for run in runs if run.bench]
    tested = _still_valid([run for run in runs if run.has_verdicts], skip)
    used = tested or benched[-1:] or runs
    selected = {_result_key(each) for run in used for each in run.results}
    results = _newest((each for run in used for each in run.all_results), _result_key)
    # Stock and gated speeds compare only within one run.
    timed = {id: run for run in used for id in _timed_targets(run)}
    merged = Run(
        started=used[0].started,
        model=used[0].model,
        host=used[-1].host,
        targets=tuple(_joined(id, used) for id in {t.id: t for run in used for t in run.targets}),
        patches=_newest((each for run in used for each in run.patches), lambda p: p.id),
        scenarios=_newest((each for run in used for each in run.scenarios), lambda s: s.id),
        results=tuple(each for each in results if _result_key(each) in selected),
        supporting_results=tuple(each for each in results if _result_key(each) not in selected),
        comparisons=_newest(
            (each for run in used for each in run.comparisons), lambda c: (c.target, c.patch)
        ),
        accounts=_newest(
            (each for run in used for each in run.accounts), lambda a: (a.target, a.patch)
        ),
        served=_newest(
            (each for run in used for each in run.served), lambda c: (c.target, c.patch)
        ),
        bypassed=used[-1].bypassed,
        moved=used[-1].moved,
        todo=used[-1].todo,
        unchecked=used[-1].unchecked,
        tests=_newest_tests(used, skip),
        throughput=tuple(r for id, run in timed.items() for r in run.throughput if r.target == id),
        throughput_comparisons=tuple(
            r for id, run in timed.items() for r in run.throughput_comparisons if r.target == id
        ),
        reused=used[-1].reused,
        bench=_newest_bench(benched, skip),
        hunts=_newest((each for run in runs for each in run.hunts), _hunt_key),
        tracks=_newest((t for run in runs for t in run.tracks), lambda t: (t.repository, t.id)),
    )
    targets = (replace(t, unconfirmed=_unconfirmed(merged, t, used)) for t in merged.targets)
    return replace(merged, targets=tuple(targets))


def _newest(items: Iterable[Item], key: Callable[[Item], Hashable]) -> tuple[Item, ...]:
    return tuple({key(item): item for item in items}.values())


def _result_key(result: Result) -> Hashable:
    return result.target, result.scenario, result.arm, result.patch


def _timed_targets(run: Run) -> list[str]:
    return [r.target for r in run.throughput] + [r.target for r in run.throughput_comparisons]


def _hunt_key(hunt: Hunt) -> Hashable:
    architectures = frozenset([*hunt.checked, *(each.arch for each in hunt.skipped)])
    search = hunt.seed, hunt.examples, frozenset(hunt.oracles), hunt.model, architectures
    return hunt.target, hunt.patched, hunt.own_patches, search


def _still_valid(runs: Sequence[Run], skip: Skip) -> list[Run]:
    """Each run, less what it says of other code or of an earlier definition."""
    patches = {each.id: each for run in runs for each in run.patches}
    scenarios = {each.id: each for run in runs for each in run.scenarios}
    # A release that could not be built says nothing of its packages.
    latest = {t.id: t for run in runs for t in run.targets if t.mlx or t.kind != "release"}
    valid = []
    for run in runs:
        targets = {t.id: why for t in run.targets if (why := _other_code(t, latest.get(t.id, t)))}
        old_patches = [each for each in run.patches if each != patches[each.id]]
        old_scenarios = [each.id for each in run.scenarios if each != scenarios[each.id]]
        for id, why in targets.items():
            skip(f"the results on {id} in the run of {run.started}, as {why}")
        for id in dict.fromkeys([*(each.id for each in old_patches), *old_scenarios]):
            skip(f"the results of {id} in the run of {run.started}, as {id} has changed since")
        if targets or old_patches or old_scenarios:
            run = _without(run, set(targets), old_patches, set(old_scenarios))
            if not (run.all_results or run.tests):
                continue
        valid.append(run)
    return valid


def _other_code(old: Target, new: Target) -> str | None:
    if old is new or old.kind == "server":
        return None
    for package in ("mlx-lm", "mlx", "transformers", *old.versions):
        before, now = old.version_of(package), new.version_of(package)
        if before and now and before != now:
            return f"it had {package} {before}, and a newer run has {now}"
    if old.commit != new.commit:
        return "a newer run has another commit"
    is_fixed = old.kind == "release" or (old.commit and old.kind != "interpreter")
    if not is_fixed or old.uncommitted or new.uncommitted:
        return "its code may have been edited before a newer run"
    return None


def _without(run: Run, targets: set[str], patches: Sequence[PatchInfo], scenarios: set[str]) -> Run:
    ids = {each.id for each in patches}
    covered = {id for each in patches for id in each.scenarios}

    def stays(result: Result) -> bool:
        is_patched = result.patch in ids or (result.arm == "gated" and result.scenario in covered)
        return not (is_patched or result.target in targets or result.scenario in scenarios)

    return replace(
        run,
        targets=tuple(each for each in run.targets if each.id not in targets),
        patches=tuple(each for each in run.patches if each.id not in ids),
        scenarios=tuple(each for each in run.scenarios if each.id not in scenarios),
        results=tuple(filter(stays, run.results)),
        supporting_results=tuple(filter(stays, run.supporting_results)),
        comparisons=tuple(
            c for c in run.comparisons if c.target not in targets and c.patch not in ids
        ),
        accounts=tuple(a for a in run.accounts if a.target not in targets and a.patch not in ids),
        served=tuple(c for c in run.served if c.target not in targets and c.patch not in ids),
        tests=tuple(t for t in run.tests if t.target not in targets and t.patch not in ids),
        throughput=tuple(each for each in run.throughput if each.target not in targets),
        throughput_comparisons=tuple(
            each for each in run.throughput_comparisons if each.target not in targets
        ),
    )


def _joined(id: str, runs: Sequence[Run]) -> Target:
    """What is known of a patch on a target comes from the newest run that had both."""
    seen = [(target, run) for run in runs for target in run.targets if target.id == id]
    built = [(target, run) for target, run in seen if target.mlx] or seen
    gates = {patch: True for target, _ in built for patch in target.gates_on}
    gates |= {p.id: p.id in target.gates_on for target, run in built for p in run.patches}
    errors = {p.id: target.install_errors.get(p.id) for target, run in seen for p in run.patches}
    upstream = {p.id: target.upstream.get(p.id) for target, run in seen for p in run.patches}
    unread = {p.id: p.id in target.unread for target, run in seen for p in run.patches}
    idle = {p.id: target.idle.get(p.id) for target, run in seen for p in run.patches}
    features = {p.id: p.id in target.features for target, run in seen for p in run.patches}
    return replace(
        built[-1][0],
        idle={patch: why for patch, why in idle.items() if why},
        features=tuple(patch for patch, is_one in features.items() if is_one),
        unread=tuple(patch for patch, is_unread in unread.items() if is_unread),
        upstream={patch: change for patch, change in upstream.items() if change},
        gates_on=tuple(patch for patch, is_on in gates.items() if is_on),
        install_errors={patch: cause for patch, cause in errors.items() if cause},
        changes={patch: each for target, _ in seen for patch, each in target.changes.items()},
        versions={name: each for target, _ in seen for name, each in target.versions.items()},
    )


def _newest_tests(runs: Sequence[Run], skip: Skip) -> tuple[OwnTest, ...]:
    """A patch's tests always run together, so one that the newest run lacks is gone."""
    last = {(each.target, each.patch): run for run in runs for each in run.tests}
    tests = [t for run in runs for t in run.tests if last[t.target, t.patch] is run]
    kept = {(each.target, each.patch, each.test) for each in tests}
    earlier = {(each.target, each.patch, each.test) for run in runs for each in run.tests}
    for target, patch, test in sorted(earlier - kept):
        skip(f"{test} on {target}, as a newer run of {patch} has no such test")
    return tuple(tests)


def _newest_bench(runs: Sequence[Run], skip: Skip) -> Bench | None:
    benches = [(run.started, run.bench) for run in runs if run.bench]
    if not benches:
        return None
    _, newest = benches[-1]
    for started, bench in benches:
        if (bench.settings, bench.sides) != (newest.settings, newest.sides):
            skip(f"the benchmark of {started}, as figures of two runs do not compare")
    return newest


def _unconfirmed(merged: Run, target: Target, runs: Sequence[Run]) -> tuple[str, ...]:
    """Only a run that finds a fault gone makes the further checks that a drop needs."""
    judged = {
        patch.id: (run, each)
        for run in runs
        for each in run.targets
        if each.id == target.id
        for patch in run.patches
    }

    def is_gone(run: Run, on: Target, patch: PatchInfo) -> bool:
        return verdict_on(run, patch, on).fault_gone

    return tuple(
        patch.id
        for patch in merged.patches
        if is_gone(merged, replace(target, unconfirmed=()), patch)
        and not (patch.id in judged and is_gone(*judged[patch.id], patch))
    )
