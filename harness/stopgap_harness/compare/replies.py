"""Has one target record what models predict, and another check that it predicts the same."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from stopgap_harness.compare.findings import Replies, ReplyFinding
from stopgap_harness.compare.subjects import Subject
from stopgap_harness.running.pool import Pool
from stopgap_harness.running.runner import Loss, run_cases
from stopgap_harness.running.sides import Side
from stopgap_harness.targets.environments import Testable
from stopgap_harness.wire.events import Event
from stopgap_harness.wire.jobs import Work
from stopgap_harness.wire.replies import Errand

Figures = dict[str, Any]  # As worker/replies.py sends them. Only a `failure` is the model's.


@dataclass(frozen=True)
class Record:
    subject: Subject
    target: Testable
    folder: Path
    figures: Figures

    @property
    def failure(self) -> str | None:
        causes = (self.figures.get(key) for key in ("failure", "trouble", "shortage"))
        return next((f"on {self.target.id}, {cause}" for cause in causes if cause), None)

    def without_figures(self, finding: ReplyFinding) -> Replies:
        is_starved = "shortage" in self.figures
        return Replies(self.subject.name, finding, self.failure, outside_trouble=is_starved)


async def compare_replies(
    pool: Pool, old: Testable, new: Testable, subjects: Sequence[Subject]
) -> list[tuple[Replies, Record | None]]:
    """Of several tiny models, or of one with weights. One worker runs at a time."""
    known = [each for each in subjects if each.weights or each.arch_in(old.code())]
    found: list[tuple[Replies, Record | None]] = [
        (Replies(each.name, "new"), None) for each in subjects if each not in known
    ]
    records = await record(pool, old, known)
    for failed in (each for each in records if each.failure):
        finding: ReplyFinding = "unchecked"
        if failed.subject.weights and "failure" in failed.figures:
            (later,) = await record(pool, new, [failed.subject])
            finding = "unchecked" if later.failure else "new"
        found.append((failed.without_figures(finding), failed))
    sound = [each for each in records if not each.failure]
    return [*found, *zip(await check(pool, new, sound), sound, strict=True)]


async def record(pool: Pool, target: Testable, subjects: Sequence[Subject]) -> list[Record]:
    work = [(each, pool.workspace.new_worker_folder()) for each in subjects]
    figures = await _run(pool, target, work, lambda subject: subject.arch_in(target.code()), False)
    return [Record(s, target, folder, f) for (s, folder), f in zip(work, figures, strict=True)]


async def check(pool: Pool, target: Testable, records: Sequence[Record]) -> list[Replies]:
    def arch(subject: Subject) -> str | None:
        """Where the target has none, its own loader gets to say so."""
        return subject.arch_in(target.code()) or (subject.name if subject.config else None)

    figures = await _run(pool, target, [(r.subject, r.folder) for r in records], arch, True)
    return [_judged(before, target, after) for before, after in zip(records, figures, strict=True)]


def _judged(before: Record, target: Testable, figures: Figures) -> Replies:
    name, after = before.subject.name, Record(before.subject, target, before.folder, figures)
    if after.failure:
        return after.without_figures("stopped_loading" if "failure" in figures else "unchecked")
    ran = {*before.figures["ran"], *figures.pop("ran")}
    peak = max(before.figures["worker_peak_mb"], figures.pop("worker_peak_mb"))
    return Replies(
        name,
        "changed" if figures["differences"] else "same",
        (left_out := before.figures["left_out"]) and f"on {before.target.id}, {left_out}",
        changed_files=changed_among(ran, before.target, target),
        worker_peak_mb=peak,
        **figures,
    )


def changed_among(names: Iterable[str], old: Testable, new: Testable) -> list[str]:
    """The files of models come first."""

    def content(target: Testable, name: str) -> bytes | None:
        file = target.code() / "mlx_lm" / name
        return file.read_bytes() if file.is_file() else None

    changed = [name for name in names if content(old, name) != content(new, name)]
    return sorted(changed, key=lambda name: (not name.startswith("models/"), name))


async def _run(
    pool: Pool,
    target: Testable,
    work: Sequence[tuple[Subject, Path]],
    arch: Callable[[Subject], str | None],
    is_check: bool,
) -> list[Figures]:
    errands = {
        str(folder): Errand(
            str(folder), is_check, arch(s), s.config if s.is_real_config else None, s.prompts
        )
        for s, folder in work
    }
    if not work:
        return []
    subject, _ = work[0]
    pace = pool.progress.pace(f"{subject.name} on {target.id}: passages")

    def show_progress(event: Event) -> None:
        if subject.weights and "passages" in event:
            pace(*event["passages"])

    task = {case: asdict(errand) for case, errand in errands.items()}
    reading = Work("replies", task, on_one_core=not subject.weights)
    ran = await run_cases(
        pool.on(subject.weights), Side(target), reading, [*task], on_event=show_progress
    )
    return [ran.results.get(case) or _figures_of(ran.losses[case]) for case in task]


def _figures_of(loss: Loss) -> Figures:
    if loss.ending == "starved":
        return {"shortage": loss.cause}
    # To run out of time says more about the machine than about the target.
    return {"failure" if loss.was_running and loss.ending != "hung" else "trouble": loss.cause}
