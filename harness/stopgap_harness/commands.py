"""What each subcommand does with its parsed arguments."""

import gc
import os
import sys
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
from packaging.version import Version

from stopgap_harness import cache
from stopgap_harness.audit import survey
from stopgap_harness.audit.api import Api
from stopgap_harness.bench.running import benchmark
from stopgap_harness.bench.settings import BATCHES, VARIANTS, BenchSettings
from stopgap_harness.errors import Exit, UsageError, worst
from stopgap_harness.findings import Findings, assess, discoveries, slowdown
from stopgap_harness.history import history_of
from stopgap_harness.hunt.command import run_hunt
from stopgap_harness.planning import MOST_JOBS, TIMEOUT, TIMEOUT_WITH_WEIGHTS, names_for, plan_for
from stopgap_harness.progress import show_progress
from stopgap_harness.project.config import load_project
from stopgap_harness.reports import changes, document, store, terminal
from stopgap_harness.reports.audit import describe_audit
from stopgap_harness.reports.markdown import to_markdown
from stopgap_harness.reports.text import printable, short
from stopgap_harness.results import GATED
from stopgap_harness.rig import open_rig
from stopgap_harness.runner import execute
from stopgap_harness.served_model.folder import MARK, write_model
from stopgap_harness.support import invitation
from stopgap_harness.targets import index
from stopgap_harness.targets.names import Names
from stopgap_harness.targets.releases import PINNED
from stopgap_harness.targets.servers import is_url
from stopgap_harness.tracking import bisect as bisecting
from stopgap_harness.tracking.histories import history_between
from stopgap_harness.tracking.upgrade import compare
from stopgap_harness.tracking.watch import News, news_in

__all__ = ["MOST_JOBS", "TIMEOUT", "TIMEOUT_WITH_WEIGHTS"]


def run(arguments: Namespace) -> Exit:
    is_whole = not (arguments.scenarios or arguments.patches)
    findings = _run_and_assess(arguments, arguments.targets, measures_throughput=is_whole)
    saved = store.save(findings, arguments.out)
    if arguments.json:
        sys.stdout.write(document.to_json(findings))
    elif not arguments.quiet:
        terminal.show_findings(findings, on_one_screen=True)
    if not arguments.quiet or findings.may_be_our_fault:
        _note_report(
            findings, saved, sys.stderr if arguments.json or arguments.quiet else sys.stdout
        )
    return findings.exit_status


def upgrade(arguments: Namespace) -> Exit:
    if is_url(arguments.old) or is_url(arguments.new):
        raise UsageError("a server at a URL has no patches to compare")
    findings = _run_and_assess(arguments, [arguments.old, arguments.new], distinct=True)
    old, new = findings.run.targets
    change = compare(findings, old, new)
    _note_report(findings, store.save(findings, arguments.out), sys.stderr)
    text = changes.describe_upgrade(findings, change, old, new)
    _answer(arguments, text, {"from": old.id, "to": new.id}, change, document.content(findings))
    patched = findings.run.results_of(new, GATED)
    is_unmended = any(patched[id].outcome != "holds" for id in change.broke)
    return Exit.ACTION_NEEDED if is_unmended else findings.exit_status


def watch(arguments: Namespace) -> Exit:
    pinned = max(PINNED, key=Version)
    with show_progress() as progress:
        progress.doing("asking the package index")
        newer = index.releases_between(pinned, index.latest_release())
    if not newer:
        _answer(arguments, f"No release is newer than mlx-lm {pinned}.\n", News([], {}, [], {}))
        return Exit.AS_DECLARED
    findings = _run_and_assess(arguments, [pinned, *newer])
    news = news_in(findings)
    _note_report(findings, store.save(findings, arguments.out), sys.stderr)
    _answer(arguments, changes.describe_news(findings, news), news, document.content(findings))
    is_news = news.can_go or news.gate_edits or news.regressed
    return Exit.ACTION_NEEDED if is_news else findings.exit_status


def bisect(arguments: Namespace) -> Exit:
    arguments.scenarios = [arguments.scenario]
    with cache.in_use(), show_progress() as progress:
        project = load_project(arguments.config)
        plan, names = plan_for(arguments, project, []), names_for(arguments, project)
        if (count := len(plan.selection.scenarios)) > 1:
            raise UsageError(f"{arguments.scenario!r} matches {count} scenarios: name one")
        history = history_between(arguments.old, arguments.new, names)
        with open_rig(plan, progress) as rig:
            found = bisecting.bisect(history, rig, names.requirements)
    _answer(arguments, changes.describe_bisection(found), found)
    return Exit.AS_DECLARED if found.first else Exit.NO_ANSWER


def bench(arguments: Namespace) -> Exit:
    if any(map(is_url, arguments.targets)):
        raise UsageError(
            "a server at a URL cannot be benchmarked: its device and model are unknown"
        )
    settings = BenchSettings(
        variants=list(dict.fromkeys(arguments.variants or VARIANTS)),
        batches=list(dict.fromkeys(arguments.batches or BATCHES)),
        rounds=arguments.rounds,
        prompt_tokens=arguments.prompt_tokens,
        tokens=arguments.tokens,
        margin=min(arguments.margin, arguments.fail_if_slower or 100) / 100,
    )
    with cache.in_use(), show_progress() as progress:
        project = load_project(arguments.config)
        plan, names = plan_for(arguments, project, []), names_for(arguments, project)
        local = [name for name in project.targets if not is_url(name)]
        chosen = arguments.targets or local or sorted(PINNED, key=Version)[-2:]
        targets = [*map(names.target, chosen)]
        store.check_writable(arguments.out)
        with open_rig(plan, progress) as rig:
            benched = benchmark(rig, targets, names.requirements, settings)
    figures = benched.run.bench
    assert figures is not None
    too_slow = figures.slower_by_over(arguments.fail_if_slower) if arguments.fail_if_slower else []
    findings = replace(assess(benched.run), actions=[*map(slowdown, too_slow)])
    saved = store.save(findings, arguments.out)
    store.save_benchmarks(benched.documents, saved)
    _deliver([findings], None, arguments.json, quiet=False)
    _note_report(findings, saved, sys.stderr if arguments.json else sys.stdout)
    return findings.exit_status


def hunt(arguments: Namespace) -> Exit:
    hunted = run_hunt(arguments)
    (found,) = hunted.hunts
    findings = replace(assess(hunted), actions=discoveries(found))
    saved = store.save(findings, arguments.out)
    folder = store.findings_folder(saved, 0)
    if arguments.json:
        _answer(arguments, "", document.hunt_content(found, folder), document.content(findings))
    else:
        terminal.show_findings(findings)
    stream = sys.stderr if arguments.json else sys.stdout
    _note_report(findings, saved, stream)
    if found.findings:
        print(f"A script and a scenario for each finding: {folder}", file=stream)
    return Exit.INTERRUPTED if found.was_interrupted else findings.exit_status


def audit(arguments: Namespace) -> Exit:
    if not arguments.path.exists():
        raise UsageError(f"there is no file or folder {arguments.path}")
    with cache.in_use():
        old, new = map(Names(arguments.repo).target, (arguments.old, arguments.new))
        gc.disable()  # Syntax trees hold no cycles, and searching them would double the time.
        found = survey.audit(arguments.path, Api(old.code()), Api(new.code()), arguments.diff)
    if not (found.files or found.unparsed):
        raise UsageError(f"there is no Python file in {arguments.path}")
    text = describe_audit(found, short(old.id), short(new.id))
    _answer(arguments, text, {"from": old.id, "to": new.id}, found)
    if found.findings:
        return Exit.ACTION_NEEDED
    return Exit.NO_ANSWER if found.unparsed else Exit.AS_DECLARED


def new(arguments: Namespace) -> Exit:
    from stopgap_harness.project.scaffold import scaffold  # Late: only this needs tomlkit.

    written = [os.path.relpath(file) for file in scaffold(arguments.name, arguments.config)]
    text = f"Wrote {', '.join(written)}.\nNext: stopgap run -p {arguments.name}\n"
    _answer(arguments, printable(text), {"files": written})
    return Exit.AS_DECLARED


def report(arguments: Namespace) -> Exit:
    skipped: list[str] = []

    def skip(why: str) -> None:
        skipped.append(why)
        print(f"stopgap: skipped: {printable(why)}", file=sys.stderr)

    runs = store.load(arguments.places, skip) if arguments.places else [store.load_newest(skip)]
    groups = [
        replace(
            assess(store.merge(store.agreeing(alike, skip))),
            history=history_of(alike),
        )
        for alike in store.by_conditions(runs)
    ]
    if arguments.out:
        store.check_writable(arguments.out)
    if arguments.markdown and not arguments.json:
        sys.stdout.write("\n".join(map(to_markdown, groups)))
    return _deliver(groups, arguments.out, arguments.json, arguments.markdown, skipped)


def list_catalog(arguments: Namespace) -> Exit:
    catalog = load_project(arguments.config).catalog
    if arguments.json:
        _answer(arguments, "", catalog, {"releases": [*PINNED]})
    else:
        terminal.show_catalog(catalog, list(PINNED))
    return Exit.AS_DECLARED


def model(arguments: Namespace) -> Exit:
    folder: Path = arguments.folder
    config = folder / "config.json"
    is_ours = config.is_file() and MARK.encode() in config.read_bytes()
    if folder.is_file() or (not is_ours and any(folder.glob("[!.]*"))):
        raise UsageError(f"{folder} is in use: name a new or empty folder")
    try:
        write_model(folder)
    except OSError as error:
        raise UsageError(f"cannot write the model to {folder}: {error.strerror}") from error
    text = printable(f"Wrote the scripted model to {folder}\n")
    _answer(arguments, text, {"folder": str(folder.resolve())})
    return Exit.AS_DECLARED


def manage_cache(arguments: Namespace) -> Exit:
    is_pruning = arguments.action == "prune"
    if arguments.all and not is_pruning:
        raise UsageError("--all goes with prune")
    entries = cache.prune(arguments.all) if is_pruning else cache.entries()
    if arguments.json:
        _answer(arguments, "", {"removed" if is_pruning else "entries": entries})
    else:
        terminal.show_cache(entries, is_pruning)
    return Exit.AS_DECLARED


def _run_and_assess(
    arguments: Namespace,
    names: Sequence[str],
    distinct: bool = False,
    measures_throughput: bool = False,
) -> Findings:
    with cache.in_use(), show_progress() as progress:
        project = load_project(arguments.config)
        plan = plan_for(arguments, project, names or project.targets or list(PINNED))
        if distinct and len(plan.environments) < len(names):
            raise UsageError(f"both ends are {plan.environments[0].id}")
        store.check_writable(arguments.out)
        return assess(execute(replace(plan, measures_throughput=measures_throughput), progress))


def _answer(arguments: Namespace, text: str, *parts: object) -> None:
    """Print the text, or with --json the parts as one document."""
    merged: dict[str, Any] = {"schema": document.SCHEMA}
    for part in parts:
        merged |= msgspec.to_builtins(part)
    sys.stdout.write(document.dump(merged) if arguments.json else text)


def _deliver(
    groups: Sequence[Findings],
    folder: Path | None,
    as_json: bool,
    quiet: bool,
    skipped: Sequence[str] = (),
) -> Exit:
    for findings in groups:
        saved = store.save(findings, folder) if folder else None
        if not (as_json or quiet):
            terminal.show_findings(findings)
        if saved and not quiet:
            _note_report(findings, saved, sys.stderr if as_json else sys.stdout)
    if as_json:
        sys.stdout.write(document.groups_to_json(groups, skipped))
    return worst(findings.exit_status for findings in groups)


def _note_report(findings: Findings, saved: Path, stream: Any) -> None:
    print(f"Report: {saved.with_suffix('.html')} (and .md, .json, .xml)", file=stream)
    if findings.may_be_our_fault:
        print(invitation(saved.with_suffix(".json")), file=stream)
