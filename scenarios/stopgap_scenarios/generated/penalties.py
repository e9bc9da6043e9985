"""Each penalty sees the same tokens on every path, however many of them were cached."""

import math
from collections.abc import Iterator
from itertools import product
from random import Random
from typing import Any

from mlx_lm import server as mlx_server

from stopgap_harness.kit import expect
from stopgap_harness.kit.http.reciter import PATHS, Reciter, reciter
from stopgap_scenarios.generated._serving import ROUTE

LOGITS = {"p": 4.0, "q": 3.0}
PENALTIES = {"repetition": 2.0, "presence": 1.5, "frequency": 0.6}


def kinds() -> list[str]:
    fields = mlx_server.LogitsProcessorArguments.__dataclass_fields__
    return [kind for kind in PENALTIES if f"{kind}_penalty" in fields]


def inputs(chance: Random) -> Iterator[dict[str, Any]]:
    reaches = [*product(["pp", "qpp", "pp........"], [11, 20]), ("pp" + "." * 60, 99)]
    for kind, path, (text, context) in product(kinds(), PATHS, reaches):
        # A second speculative turn meets the fault of speculation_caches.
        times = 1 if path == "speculative" else 2
        case = {"kind": kind, "text": text, "context": context, "length": chance.choice([1, 4])}
        yield case | {"path": path, "route": chance.choice(list(ROUTE)), "times": times}
    for kind, path in product(kinds(), PATHS):
        times = 1 if path == "speculative" else 2
        yield {"kind": kind, "path": path, "text": "pp", "times": times, "has_bias": True}


def observe(kind: str, path: str, text: str, route: str = "completions", **options: Any) -> None:
    found, right = replies(kind, path, text, route, **options)
    expect(found, [right] * len(found), f"the replies under a {kind} penalty ({path})")


def replies(
    kind: str,
    path: str,
    text: str,
    route: str,
    context: int = 20,
    length: int = 1,
    times: int = 1,
    has_bias: bool = False,
) -> tuple[list[str], str]:
    """The replies to a new prompt with `text` near its end, and the right one."""
    server, step = reciter(path), {token: math.exp(logit) for token, logit in LOGITS.items()}
    server.check_serving()  # This ends the batch, and so keeps out the fault of batch_rows.
    prompt = Reciter.prompt([]) + text + server.prompt([step] * length)
    fields: dict[str, Any] = {f"{kind}_penalty": PENALTIES[kind], f"{kind}_context_size": context}
    if has_bias:  # The penalty is then not the first of the request's processors.
        fields["logit_bias"] = {str(ord("z")): -1}
    found = [
        server.complete(prompt, ROUTE[route], max_tokens=length, **fields).text
        for _ in range(times)
    ]

    right = ""
    for _ in range(length):
        seen = (prompt + right)[-context:]
        right += max(LOGITS, key=lambda token: _penalised(kind, token, seen))
    return found, right


def _penalised(kind: str, token: str, seen: str) -> float:
    logit, count, penalty = LOGITS[token], seen.count(token), PENALTIES[kind]
    if kind == "repetition":
        return logit / penalty if count else logit
    return logit - penalty * (count if kind == "frequency" else min(count, 1))
