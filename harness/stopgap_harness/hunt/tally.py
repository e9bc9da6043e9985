"""How far the hunt on one architecture has got, from what its workers have said."""

import json
from dataclasses import dataclass, field

from stopgap_harness.records.hunts import Finding, Refusal
from stopgap_harness.running.supervisor import OUT_OF_TIME, Worker
from stopgap_harness.wire.cases import ORACLE_OF, Case


@dataclass
class Tally:
    arch: str
    pending: list[str]  # Trials.
    findings: list[Finding] = field(default_factory=list)
    refusals: list[Refusal] = field(default_factory=list)
    unread_keys: list[str] = field(default_factory=list)
    unbuilt: str | None = None
    troubles: list[str] = field(default_factory=list)
    cases: int = 0
    peak_mb: int = 0
    is_over: bool = False

    def follow(self, worker: Worker) -> None:
        caches = [name for event in worker.having("caches") for name in event["caches"]]
        for event in worker.having("finding"):
            case = Case(**event["finding"])
            oracle, detail = ORACLE_OF[case.trial], event["detail"]
            self.findings.append(Finding(case.id, self.arch, oracle, case, detail, tuple(caches)))
        for event in worker.having("searched"):
            self.pending.remove(trial := event["searched"])
            if event.get("error"):
                self.troubles.append(f"the trial {trial} does not fit this code: {event['error']}")
            elif event["refusal"] is not None:
                self.refusals.append(Refusal(self.arch, ORACLE_OF[trial], trial, event["refusal"]))
        self.unread_keys += [key for event in worker.having("unread") for key in event["unread"]]
        self.cases += len(worker.having("arguments"))
        self.peak_mb = max([self.peak_mb, *(each["peak_mb"] for each in worker.having("peak_mb"))])
        for event in worker.having("unbuilt"):
            self.unbuilt, self.pending = f"it could not be built: {event['unbuilt']}", []
            if event["unbuilt"].startswith("SystemExit"):
                self.unbuilt += f" ({worker.last_words()})"
        if worker.trouble and self.pending:
            self._give_up_on_trial(worker)

    def _give_up_on_trial(self, worker: Worker) -> None:
        if worker.ending == "out of time":
            self.troubles.append(OUT_OF_TIME)
        elif cases := worker.having("arguments"):
            arguments = json.dumps(cases[-1]["arguments"])
            self.troubles.append(f"{worker.trouble} in {cases[-1]['trial']}, on {arguments}")
            del self.pending[0]
            return
        else:
            self.troubles.append(
                f"{worker.trouble} before any trial. {worker.last_words()}".strip()
            )
        self.pending = []

    def why_unchecked(self, trials: int) -> str | None:
        if len(self.refusals) == trials:
            return f"every trial has cases that were not compared: {self.refusals[0].why}"
        return self.unbuilt or "; ".join(self.troubles) or None
