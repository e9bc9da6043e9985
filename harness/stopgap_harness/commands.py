"""What each subcommand does with its parsed arguments."""

import os
import sys
from argparse import Namespace
from pathlib import Path

import msgspec

from stopgap_harness.catalog import Catalog, load_catalog
from stopgap_harness.devices import choose_device, platform_name
from stopgap_harness.errors import Exit, UsageError
from stopgap_harness.findings import Findings, assess
from stopgap_harness.model_folder import local_folder
from stopgap_harness.progress import show_progress
from stopgap_harness.reports import document, store, terminal
from stopgap_harness.reports.text import printable
from stopgap_harness.runner import Plan, execute
from stopgap_harness.served_model.folder import MARK, write_model
from stopgap_harness.targets.environments import Environment, Testable
from stopgap_harness.targets.releases import PINNED, parse_release
from stopgap_harness.targets.servers import RemoteServer, is_url, parse_url
from stopgap_harness.weights import DEFAULT_BUDGET, Weights

TIMEOUT = 120
TIMEOUT_WITH_WEIGHTS = 1800
MOST_JOBS = 4


def run(arguments: Namespace) -> Exit:
    plan = _plan(arguments)
    store.check_writable(arguments.out)
    with show_progress() as progress:
        findings = assess(execute(plan, progress))
    return _deliver(findings, arguments.out, arguments.json, arguments.quiet)


def report(arguments: Namespace) -> Exit:
    findings = assess(store.merge(store.load(arguments.places or [store.latest()])))
    if arguments.out:
        store.check_writable(arguments.out)
    return _deliver(findings, arguments.out, arguments.json, quiet=False)


def list_catalog(arguments: Namespace) -> Exit:
    catalog = load_catalog()
    if arguments.json:
        listing = {"schema": document.SCHEMA, **msgspec.to_builtins(catalog), "releases": [*PINNED]}
        sys.stdout.write(document.dump(listing))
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
    if arguments.json:
        sys.stdout.write(
            document.dump({"schema": document.SCHEMA, "folder": str(folder.resolve())})
        )
    else:
        print(f"Wrote the scripted model to {printable(str(folder))}")
    return Exit.AS_DECLARED


def _plan(arguments: Namespace) -> Plan:
    targets = {
        each.id: each for each in (_target(n, arguments) for n in arguments.targets or PINNED)
    }
    catalog, weights = load_catalog(), _weights(arguments)
    selection = catalog.select(arguments.scenarios, arguments.patches)
    _check_server_options(arguments, list(targets.values()), selection)
    return Plan(
        environments=list(targets.values()),
        catalog=catalog,
        selection=selection,
        # To name a scenario in full is to ask for it. A glob is not.
        may_crash=[s.id for s in selection.scenarios]
        if arguments.may_crash
        else arguments.scenarios,
        device=choose_device(arguments.device, platform_name()),
        weights=weights,
        timeout=arguments.timeout or (TIMEOUT_WITH_WEIGHTS if weights else TIMEOUT),
        # Each worker holds its own copy of real weights.
        jobs=arguments.jobs or (1 if weights else min(os.cpu_count() or 1, MOST_JOBS)),
    )


def _target(name: str, arguments: Namespace) -> Testable:
    if is_url(name):
        return RemoteServer(parse_url(name), arguments.served_model)
    return Environment(parse_release(name), arguments.requirements)


def _check_server_options(
    arguments: Namespace, targets: list[Testable], selection: Catalog
) -> None:
    are_urls = [isinstance(target, RemoteServer) for target in targets]
    if not any(are_urls):
        if arguments.served_model:
            raise UsageError("--served-model goes with a server's URL as the target")
        return
    if all(are_urls) and (arguments.model or arguments.requirements):
        raise UsageError("--model and --with do not change a server at a URL; see --served-model")
    runnable = [
        each
        for each in selection.scenarios
        if each.http
        and (not each.may_crash or arguments.may_crash or each.id in arguments.scenarios)
    ]
    if not runnable:
        raise UsageError(
            "none of the selected scenarios runs against a URL: only the HTTP ones do, and those "
            "that may end the server need --may-crash"
        )


def _weights(arguments: Namespace) -> Weights | None:
    if arguments.model is None:
        if arguments.budget or arguments.think_start or arguments.think_end:
            raise UsageError("--budget, --think-start and --think-end go with --model")
        return None
    return Weights(
        name=arguments.model,
        folder=local_folder(arguments.model),
        budget=arguments.budget or DEFAULT_BUDGET,
        think_start=arguments.think_start,
        think_end=arguments.think_end,
    )


def _deliver(findings: Findings, folder: Path | None, as_json: bool, quiet: bool) -> Exit:
    saved = store.save(findings, folder) if folder else None
    if as_json:
        sys.stdout.write(document.to_json(findings))
    elif not quiet:
        terminal.show_findings(findings)
    if saved and not quiet:
        print(f"Report: {saved} (and .json)", file=sys.stderr if as_json else sys.stdout)
    return findings.exit_status
