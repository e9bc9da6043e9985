"""Times several sides, each in a worker of its own. Only one runs at a time, round by round."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from stopgap_harness.bench.summary import Samples
from stopgap_harness.records.runs import Arm
from stopgap_harness.running.pool import Pool
from stopgap_harness.running.supervisor import Worker
from stopgap_harness.targets.environments import Testable
from stopgap_harness.wire.jobs import BENCHMARK_RESULTS
from stopgap_harness.wire.settings import BenchSettings


@dataclass(frozen=True)
class Contender:
    target: Testable
    arm: Arm
    installers: Mapping[str, str]  # A project's own patches, by id.


@dataclass(frozen=True)
class Timing:
    error: str | None
    samples: Samples
    document: bytes  # pytest-benchmark's own JSON.


async def time_in_turns(
    pool: Pool,
    contenders: Sequence[Contender],
    settings: BenchSettings,
    on_case: Callable[[str, int], None] = lambda variant, batch: None,
) -> list[Timing]:
    with ExitStack() as stack:
        variables = settings.to_environment()
        workers = [
            stack.enter_context(
                pool.worker(c.target, c.arm, variables, installers=c.installers, is_benchmark=True)
            )
            for c in contenders
        ]
        for worker in workers:
            await worker.follow()
        while waiting := [each for each in workers if not (each.trouble or each.is_done)]:
            case, round = turn = min(each.latest["turn"] for each in waiting)
            if round < 0:  # The warm-up.
                on_case(*settings.cases[case])
            # Forwards and backwards in turn, so that no side gains by its place in the order.
            for worker in waiting[:: 1 if round % 2 else -1]:
                if worker.latest["turn"] == turn:
                    await worker.take_turn()
    return [_timing(worker, settings) for worker in workers]


def _timing(worker: Worker, settings: BenchSettings) -> Timing:
    if worker.trouble:
        return Timing(f"{worker.trouble}: {worker.last_words()}".removesuffix(": "), {}, b"")
    file = worker.folder / BENCHMARK_RESULTS
    document = file.read_bytes() if file.exists() else b""
    cases = [each["extra_info"] for each in json.loads(document or "{}").get("benchmarks", ())]
    samples = {
        (case["variant"], case["batch"]): case["samples"]
        for case in cases
        if all(len(values) == settings.rounds for values in case["samples"].values())
    }
    return Timing(next(iter(worker.sent("failure")), None), samples, document)
