"""Runs with made-up results, which between them reach every rule for verdicts.

stored/judged-a57f8f0.txt has what that release said of each, one a line. So what `run_number`
draws must not change.
"""

import random

from stopgap_harness.judging.assessment import assess
from stopgap_harness.records.catalog import PatchInfo, ScenarioInfo
from stopgap_harness.records.comparisons import Difference, InputComparison
from stopgap_harness.records.own_tests import Attempt, OwnTest
from stopgap_harness.records.runs import Result, Run
from stopgap_harness.records.targets import Target
from stopgap_harness.reports import answers, document
from stopgap_harness.upgrading import patches as upgrade

COUNT = 4000
H, V, N, E = "holds", "violated", "not_applicable", "error"
TARGETS = ["0.31.1", "0.31.3", "0.32.2", "0.33.0", "/fork"]
# Each of these has choices and their weights.
FAULTY = {(V, H): 12, (H, H): 3, (V, V): 1, (V, E): 1, (V, None): 1, (V, N): 0.5, (N, N): 1}
SOUND = {(H, H): 10, (H, None): 10, (N, N): 2, (N, None): 1, (H, V): 1, (H, E): 0.5, (N, V): 0.5}
ODD = {(E, E): 0.4, (E, H): 0.3, (None, None): 0.6, (None, V): 0.1}
PASSED, FAILED = Attempt("passed"), Attempt("failed", "boom")
MOCKED, SKIPPED = Attempt("failed", "boom", False), Attempt("skipped")
ODD_TESTS = {
    (PASSED, FAILED): 1,
    (FAILED, FAILED): 1,
    (SKIPPED, SKIPPED): 0.5,
}
DIFFERENCES = {(): 16, ("mended",): 2, ("harmed",): 2, ("undecided",): 1, ("unchecked",): 1}
DIFFERENCES |= {("unmended",): 1, ("harmed", "mended"): 0.5, ("harmed", "unchecked"): 0.5}


class Chance(random.Random):
    def pick(self, weights):
        return self.choices([*weights], [*weights.values()])[0]

    def sometimes(self, share):
        return self.random() < share


def run_number(number):
    chance = Chance(number)
    patch = _patch(chance)
    faulty_in = chance.pick({"<0.32": 6, None: 2, ">=0.31.2,<0.32": 2, "!=0.31.3": 1})
    by_luck = {"cpu": ">=0.32"} if chance.sometimes(0.05) else {}
    scenarios = [ScenarioInfo(id, "", faulty_in, "f.py", may_fail_in=by_luck) for id in "ab"]
    ids = [each for each in TARGETS if chance.sometimes(0.5)] or ["0.32.2"]
    targets, results, comparisons, tests = [], [], [], []
    for id in ids:
        is_faulty = chance.sometimes(0.85 if id.startswith("0.31") else 0.15)
        targets.append(_target(chance, id, patch, is_faulty))
        results += _results(chance, id, patch, is_faulty)
        if not patch.is_source_only and chance.sometimes(0.6 if patch.scenarios else 0.9):
            comparisons.append(_comparison(chance, id, patch, is_faulty))
        if patch.tests and chance.sometimes(0.95):
            tests += [
                _test(chance, id, name, is_faulty) for name in "xy"[: chance.pick({1: 2, 2: 1})]
            ]
    named = tuple(each for each in scenarios if each.id in patch.scenarios)
    found = {"comparisons": tuple(comparisons), "tests": tuple(tests)}
    return Run(
        "2026-01-01T00:00:00", None, tuple(targets), (patch,), named, tuple(results), **found
    )


def _patch(chance):
    scenarios = chance.pick({("a",): 1, ("a", "b"): 1})
    if chance.sometimes(0.35):
        return PatchInfo("p", "", "<0.32", "fixed", (), scenarios)
    replaces = ("mlx_lm.generate:f",) if chance.sometimes(0.4) else ()
    if replaces and chance.sometimes(0.05):
        return PatchInfo("p", "", "", "unknown", (), (), replaces=replaces)
    own = {"install": "m:f", "replaces": replaces, "feature": chance.sometimes(0.12)}
    own["tests"] = ("t.py",) if chance.sometimes(0.5) else ()
    return PatchInfo("p", "", "", "unknown", (), scenarios if chance.sometimes(0.5) else (), **own)


def _target(chance, id, patch, is_faulty):
    is_on = chance.sometimes(0.9 if is_faulty else 0.5 if patch.is_own else 0.15)
    return Target(
        id,
        "0.32.2" if id == "/fork" else id,
        "cpu",
        "linux-x86_64",
        ("p",) if is_on else (),
        mlx="0.32.5",
        kind="folder" if id == "/fork" else "release",
        install_errors={"p": "no module"} if patch.install and chance.sometimes(0.04) else {},
        unconfirmed=("p",) if not (is_faulty or patch.feature) and chance.sometimes(0.04) else (),
    )


def _results(chance, target, patch, is_faulty):
    for id in patch.scenarios:
        off, on = chance.pick((FAULTY if is_faulty else SOUND) | ODD)
        outcomes = {("stock", None): off, ("forced", "p"): on, ("gated", None): on}
        if patch.replaces:
            outcomes[("off", "p")] = off
            outcomes[("stock", None)] = off if chance.sometimes(0.9) else chance.pick({H: 1, V: 1})
        for (arm, its_patch), outcome in outcomes.items():
            if outcome:
                yield Result(target, id, arm, its_patch, outcome, f"{outcome} so")


def _comparison(chance, target, patch, is_faulty):
    if chance.sometimes(0.06):
        return InputComparison(target, "p", (), 0, error=chance.pick({"it died": 1, None: 1}))
    changing = {("mended",): 30, ("undecided",): 15} if is_faulty and not patch.scenarios else {}
    kinds = chance.pick(DIFFERENCES | changing)
    differences = tuple(Difference(kind, 2, "engine", {"n": 1}, "was", "is") for kind in kinds)
    if patch.scenarios:
        uninstalled = "gone" if not kinds and chance.sometimes(0.1) else None
        return InputComparison(target, "p", ("engine",), 9, differences, uninstalled)
    unreached = chance.pick({(): 8, ("m.py:3",): 2, None: 1})
    earlier = {"earlier": "0.31.1", "earlier_inputs": 2} if chance.sometimes(0.75) else {}
    return InputComparison(target, "p", ("engine",), 9, differences, unreached=unreached, **earlier)


def _test(chance, target, name, is_faulty):
    if chance.sometimes(0.12):  # It mocks mlx-lm, or shows only that the patch is installed.
        off, on = MOCKED, Attempt("passed", "", chance.sometimes(0.3))
    else:
        off, on = chance.pick({(FAILED if is_faulty else PASSED, PASSED): 16} | ODD_TESTS)
    return OwnTest(target, "p", f"t.py::{name}", off, on)


def judged(run):
    """All that is decided of the run, in one line. Wording is left out."""
    assessment = assess(run)
    said = document.content(assessment)
    verdicts = [
        each["verdict"][:4]
        + "".join(
            key[0].upper() for key in ("fault_gone", "kept_because", "no_answer") if each[key]
        )
        for each in said["verdicts"]
    ]
    moved = vars(upgrade.compare(assessment, run.targets[0], run.targets[-1]))
    parts = [
        verdicts,
        [said["patches"][0]["drop_when"] or ""],
        [heading for heading, patches in answers.by_heading(assessment).items() if patches],
        [key for key in ("drop", "keep", "add", "unsettled") if moved[key]],
        [each["kind"] for each in said["actions"] if each["subject"] == "p"],
        [str(int(said["exit_status"]))],
    ]
    return "|".join(" ".join(each) for each in parts)
