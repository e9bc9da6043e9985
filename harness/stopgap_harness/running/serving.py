"""Runs a project's own server, or its tests, and gathers what was seen from inside."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from stopgap_harness.records.catalog import Launch
from stopgap_harness.running.pool import Pool
from stopgap_harness.running.runner import Ran, run_cases
from stopgap_harness.running.sides import Side
from stopgap_harness.targets.environments import Testable
from stopgap_harness.wire.events import Event
from stopgap_harness.wire.jobs import Work
from stopgap_harness.wire.observations import Observation
from stopgap_harness.wire.serving import SESSIONS

_LOG_LINES = 6


class Place(NamedTuple):
    file: str  # From the project's folder.
    line: int
    function: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


class Exchange(NamedTuple):
    label: str
    request: dict[str, Any]
    answer: dict[str, str]


@dataclass
class Seen:
    """Of one run. Keys hold no line numbers, since the source may differ between the sides."""

    trouble: str | None = None  # Why the server gave no first reply.
    refuses: bool = False  # It listened, and answered that request with an error.
    log: str = ""
    results: dict[str, dict[str, Any]] = field(default_factory=dict)  # By session or test.
    fed: Counter[str] = field(default_factory=Counter)  # Tokens, by request or test.
    called: dict[tuple[str, str], Place] = field(default_factory=dict)
    lines: set[str] = field(default_factory=set)
    raised: dict[tuple[str, ...], tuple[str, Place]] = field(default_factory=dict)
    asked: dict[tuple[str, ...], dict[bool, Place]] = field(
        default_factory=lambda: defaultdict(dict)
    )
    replaced: dict[str, list[Place]] = field(default_factory=dict)
    originals: dict[str, Place] = field(default_factory=dict)  # Each with its first caller.
    bypassed: dict[str, Place] = field(default_factory=dict)

    @classmethod
    def of(cls, ran: Ran, root: Path) -> "Seen":
        seen, label = cls(results=ran.results), ""
        for event in (event for worker in ran.workers for event in worker.events):
            label = event.get("request", event.get("at_stake", [label])[0])
            seen.fed[label] += event.get("fed", 0)
            seen._take_in(event, root)
        del seen.fed[""]
        return seen

    def _take_in(self, event: Event, root: Path) -> None:
        def place(file: str, line: int, function: str) -> Place:
            return Place(os.path.relpath(file, root) if file[0] == "/" else file, line, function)

        match event:
            case {"called": where}:
                at = place(*where)
                self.called[at.file, at.function] = at
            case {"line": where}:
                self.lines.add(str(place(*where)))
            case {"raised": text, "at": where}:
                at, steady = place(*where), re.sub(r"/\S+|0x[0-9a-f]+|\d+", "", text)
                self.raised.setdefault((at.file, at.function, steady), (text, at))
            case {"asked": name, "has": has, "at": where}:
                at = place(*where)
                self.asked[at.file, at.function, name].setdefault(has, at)
            case {"replaced": name, "by": places}:
                self.replaced[name] = [place(*each) for each in places]
            case {"original": name, "by": where, "instead_of": replaced}:
                self.originals[name] = place(*where)
                if replaced:
                    self.bypassed[replaced] = place(*where)

    @property
    def last_words(self) -> str:
        """Of a server that did not start: the last exception in its log, or else the last line."""
        raised = re.findall(r"(?m)^[\w.]*(?:Error|Exception): .*", self.log)
        return [self.trouble or "", *self.log.splitlines(), *raised][-1]

    def has_run_in_place_of(self, name: str) -> bool:
        """Whether a function that the project has put under this name of mlx-lm ran."""
        return any(
            (each.file, each.function) in self.called for each in self.replaced.get(name, ())
        )

    def exchanges(self, session: str) -> list[Exchange]:
        result = self.results.get(session, {"requests": [], "answer": []})
        pairs = zip(result["requests"], result["answer"], strict=True)
        return [Exchange(label, request, answer) for (label, request), answer in pairs]

    def observation(self, session: str) -> Observation:
        if result := self.results.get(session):
            return Observation(result["kind"], result["answer"], broken=result["broken"])
        why = f"the server does not start: {self.trouble}" if self.trouble else "the server hangs"
        return Observation("wrong", broken={"serves": why})


def work_for(
    pool: Pool,
    launch: Launch,
    lines: Mapping[str, Sequence[int]] | None = None,
    kept_off: Sequence[str] = (),
) -> Work:
    project = pool.plan.project
    task = {
        "command": launch.command,
        "model": launch.folder,
        "root": str(project.root),
        "scripts": project.scripts,
        "lines": lines or {},
        "kept_off": kept_off,
        "bytecode": str(pool.workspace.served / "bytecode"),
        "patience": pool.plan.timeout / 6,
        "time_to_start": max(pool.plan.timeout, 120),
    }
    return Work("serving", task, has_own_code=True)


async def run_server(
    pool: Pool, target: Testable, work: Work, sessions: Sequence[str] = SESSIONS
) -> Seen:
    ran = await run_cases(pool, Side(target), work, sessions, goes_on=False)
    seen, worker = Seen.of(ran, pool.plan.project.root), ran.workers[-1]
    if not ran.results:
        seen.trouble = worker.latest.get("ended") or worker.account()
        seen.refuses = bool(worker.latest.get("refuses"))
        lines = [line.strip() for line in worker.log().splitlines() if re.search(r"\w", line)]
        seen.log = "\n".join(lines[-_LOG_LINES:])
    return seen
