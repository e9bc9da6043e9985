"""What to do with a patch. Every command and format prints this, and decides nothing itself."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from stopgap_harness.judging.lines import in_words
from stopgap_harness.judging.verdicts import Verdict, evidence_on, is_unproven
from stopgap_harness.records.catalog import ANY_MODEL, PatchInfo
from stopgap_harness.records.runs import Run
from stopgap_harness.records.targets import Target
from stopgap_harness.system.text import some

# On the last target.
Step = Literal["dead", "drop", "trim", "update", "keep", "check"]
# Where it stands in an answer about many patches.
Heading = Literal["drop", "look", "keep", "other"]

_BY_SOURCE = {
    "changed": "upstream has changed {} or what it calls, and no run shows that it still fits",
    "gone": "{} is gone, so the patch may no longer act",
    "shipped": "upstream has {} too: compare the two",
}
_UNFIT = ("harmful", "ineffective")


@dataclass(frozen=True)
class Advice:
    step: Step
    because: str
    heading: Heading
    last: Verdict
    is_carried: bool  # Whoever is on the first target has it on, or needs it.
    drop_from: str | None  # The release from which it can go,
    drop_when: str | None  # and the requirement that lets it.

    @property
    def doubt(self) -> str | None:
        """Why the last target gives no plain answer."""
        if self.step in ("drop", "trim") or self.last.verdict in ("needed", "feature"):
            return None
        verdict = self.last.verdict.replace("_", " ")
        return self.last.kept_because or f"{verdict}: {self.last.reason}"


@dataclass(frozen=True)
class Row:
    """As the JSON has it."""

    patch: str
    replaces: list[str]
    advice: Step
    because: str
    lines: tuple[str, ...]

    @classmethod
    def of(cls, run: Run, patch: PatchInfo, advice: Advice) -> "Row":
        lines = advice.last.unaccounted if advice.step == "trim" else ()
        return cls(patch.id, run.names_of(patch), advice.step, advice.because, lines)


def advise(run: Run, patch: PatchInfo, verdicts: Sequence[Verdict]) -> Advice:
    """`verdicts` are in the order in which the user moves through their targets."""
    first, last = verdicts[0], verdicts[-1]
    step, because = next(_steps_that_fit(run, patch, verdicts))
    release = _drop_from(run, verdicts)
    requirement = release and _requirement(run, patch, verdicts, release)
    release = requirement and release
    is_troubled = step == "dead" or (step == "update" and last.verdict != "harmful")
    is_troubled |= any(
        each.verdict == "inconclusive" or (each.gate and each.verdict in _UNFIT)
        for each in verdicts
    )
    heading: Heading = "keep" if last.verdict == "needed" else "other"
    if release:
        heading = "drop"
    elif is_troubled or is_unproven(run, patch):
        heading = "look"
    is_carried = first.gate or first.verdict == "needed"
    return Advice(step, because, heading, last, is_carried, release, requirement)


def trimming(lines: Sequence[str]) -> str:
    does, it = ("does", "that") if len(lines) == 1 else ("do", "those")
    return (
        f"upstream now mends the fault. {in_words(lines)} {does} something else, or no input "
        f"reaches {it}: keep {it}, and drop the rest"
    )


def _steps_that_fit(
    run: Run, patch: PatchInfo, verdicts: Sequence[Verdict]
) -> Iterator[tuple[Step, str]]:
    """Each with its reason. The first counts."""
    last, targets = verdicts[-1], [run.target(each.target) for each in verdicts]
    target, change = targets[-1], targets[-1].upstream.get(patch.id)
    has_acted = any(each.verdict in ("needed", *_UNFIT) for each in verdicts)
    if all(patch.id in each.unread for each in targets) and not has_acted:
        yield "dead", f"no target has {', '.join(run.names_of(patch))}, and nothing reads it"
    is_idle = all(patch.id in each.idle for each in targets) or patch.id in run.bypassed
    if is_idle and last.verdict not in ("needed", *_UNFIT):
        yield "dead", run.bypassed.get(patch.id) or target.idle[patch.id]
    if last.can_go:
        yield "drop", last.reason
    if last.verdict == "harmful":
        is_old = len(verdicts) > 1 and verdicts[0].verdict == "harmful"
        yield "update", f"as on {targets[0].id}, " * is_old + last.reason
    if last.unaccounted:
        yield "trim", trimming(last.unaccounted)
    fitting = [t.id for t in targets if patch.id in t.changes and patch.id not in t.install_errors]
    if fitting and (cause := target.install_errors.get(patch.id)):
        yield "update", f"it installs on {fitting[-1]}, and not on {target.id}: {cause}"
    if change and change.hidden_by:
        copy = f"{change.hidden_by} is a copy of the code of {change.since}"
        yield "update", f"{copy}, and so hides what upstream has changed in it"
    for name, lacked in change.lacked.items() if change else ():
        gains = f"upstream's {name.rpartition(':')[2]} now takes {some(lacked)}"
        yield "update", f"{gains}, and a call with that raises in your replacement"
    if last.verdict in ("needed", "feature"):
        yield "keep", last.reason
    names = some([*{name.rpartition(":")[2]: None for name in change.names}], 2) if change else ""
    if change and change.state in ("unchanged", "absent"):
        yield "keep", "upstream has not touched what it replaces"
    if patch.is_own and not (
        target.trouble or last.fault_gone or {*run.names_of(patch)} - {ANY_MODEL}
    ):
        yield "keep", "it changes an object that you pass in, and no name of mlx-lm"
    if patch.is_guessed and _is_opt_in(run, patch):
        yield "keep", "it looks like a feature: it runs, and leaves mlx-lm's own inputs as they are"
    if patch.id in target.features and not (has_acted or last.fault_gone or target.trouble):
        yield "keep", "it looks like a feature: it adds to upstream's code, or switches it off"
    if change and not last.fault_gone and _is_untried(run, patch, target):
        is_a_module = change.state == "changed" and not any(":" in each for each in change.names)
        yield "check", _BY_SOURCE["shipped" if is_a_module else change.state].format(names)
    yield "check", last.kept_because or last.reason


def _is_opt_in(run: Run, patch: PatchInfo) -> bool:
    """With no entry, nobody can mark a feature. Only the project's data takes its branches."""
    found = [run.comparison(each, patch) for each in run.targets]
    return all(e and e.inputs and e.unreached and not (e.differences or e.error) for e in found)


def _is_untried(run: Run, patch: PatchInfo, target: Target) -> bool:
    silent = ("source only", "no change", "no workload", "no test", "could not run")
    return evidence_on(run, patch, target)[0].shows in silent and not target.trouble


def _drop_from(run: Run, verdicts: Sequence[Verdict]) -> str | None:
    """The start of the last unbroken stretch where it can go, if `needed` came before it."""
    # A commit's own version says nothing about where it stands among the releases.
    releases = [each for each in verdicts if run.target(each.target).kind == "release"]
    releases.sort(key=lambda each: Version(run.target(each.target).mlx_lm or ""))
    start = None
    while releases and releases[-1].can_go:
        start = releases.pop().target
    return start if any(each.verdict == "needed" for each in releases) else None


def _requirement(
    run: Run, patch: PatchInfo, verdicts: Sequence[Verdict], release: str
) -> str | None:
    """In the package that the patch's gate speaks of, or else in one that has moved."""
    needing = [run.target(each.target) for each in verdicts if each.verdict == "needed"]
    needing = [each for each in needing if each.kind == "release"]
    for package in (patch.package, "mlx-lm", "mlx", "transformers"):
        first, needed = (
            run.target(release).version_of(package),
            [t.version_of(package) for t in needing],
        )
        if first not in needed:
            break
    else:
        return None
    # Only some releases of another package are pinned. Our gate ends where bisection put it.
    if package == patch.package != "mlx-lm" and not patch.is_own and first and all(needed):
        ends = [each.version for each in SpecifierSet(patch.affects) if each.operator == "<"]
        last = max(map(Version, filter(None, needed)))
        first = next((end for end in ends if last < Version(end) <= Version(first)), first)
    return f"{package}>={first}"
