"""How far the hunt on one architecture has got, from what its workers have said."""

import json
from dataclasses import dataclass, field

from stopgap_harness.records.hunts import Finding, Refusal
from stopgap_harness.running.runner import Ran
from stopgap_harness.wire.cases import ORACLE_OF, Case


@dataclass
class Tally:
    arch: str
    findings: list[Finding] = field(default_factory=list)
    refusals: list[Refusal] = field(default_factory=list)
    unread_keys: list[str] = field(default_factory=list)
    unbuilt: str | None = None
    troubles: list[str] = field(default_factory=list)
    cases: int = 0
    peak_mb: int = 0
    is_over: bool = False

    def take_in(self, ran: Ran) -> None:
        caches = tuple(next(iter(ran.sent("caches")), ()))
        for event in (each for worker in ran.workers for each in worker.having("finding")):
            case = Case(**event["finding"])
            oracle, detail = ORACLE_OF[case.trial], event["detail"]
            self.findings.append(Finding(case.id, self.arch, oracle, case, detail, caches))
        for trial, result in ran.results.items():
            if error := result.get("error"):
                self.troubles.append(f"the trial {trial} does not fit this code: {error}")
            elif (refusal := result["refusal"]) is not None:
                self.refusals.append(Refusal(self.arch, ORACLE_OF[trial], trial, refusal))
        self.unread_keys = [key for keys in ran.sent("unread") for key in keys]
        self.cases, self.peak_mb = len(ran.sent("arguments")), max(ran.sent("peak_mb"), default=0)
        for why in ran.sent("unbuilt"):
            last_words = ran.workers[-1].last_words() if ran.sent("exited") else ""
            self.unbuilt = f"it could not be built: {why}" + (
                f" ({last_words})" if last_words else ""
            )
        last = dict(zip(ran.sent("trial"), ran.sent("arguments"), strict=True))
        for trial, loss in ran.losses.items():
            is_located = trial in last and loss.ending != "out of time"
            where = f" in {trial}, on {json.dumps(last[trial])}" if is_located else ""
            if loss.ending and loss.cause + where not in self.troubles:
                self.troubles.append(loss.cause + where)

    def why_unchecked(self, trials: int) -> str | None:
        if len(self.refusals) == trials:
            return f"every trial has cases that were not compared: {self.refusals[0].why}"
        return self.unbuilt or "; ".join(self.troubles) or None
