"""Each limit that a flag of the server promises is kept on every path."""

import inspect
from collections.abc import Iterator
from itertools import product
from random import Random
from typing import Any

from mlx_lm import server as mlx_server

from stopgap_harness.kit import control, expect, require
from stopgap_harness.kit.http.reciter import PATHS, Reciter, reciter
from stopgap_harness.kit.http.routes import COMPLETION
from stopgap_harness.kit.reciting_model import passes

# Each flag's value, and the release that brought it.
FLAGS = {
    "prompt-cache-bytes": (1, "0.31.0"),
    "prompt-cache-size": (1, "0.31.0"),
    "decode-concurrency": (2, "0.30.7"),
    "prompt-concurrency": (2, "0.30.7"),
    "prefill-step-size": (8, "0.31.0"),
    "max-tokens": (3, "0.30.7"),
}
REQUESTS = 4


def inputs(chance: Random) -> Iterator[dict[str, Any]]:
    for flag, path in product(filter(has_flag, FLAGS), PATHS):
        yield {"flags": [flag], "path": path}
    for flag, value in product(["decode-concurrency", "prompt-concurrency"], [1, 3]):
        yield {"flags": [flag], "path": "batched", "value": value}


def has_flag(flag: str) -> bool:
    return f'"--{flag}"' in inspect.getsource(mlx_server.main)


def observe(flags: list[str], path: str, value: int | None = None) -> None:
    for flag in flags:
        require(has_flag(flag), f"--{flag}", since=FLAGS[flag][1])
    limits = {flag: value or FLAGS[flag][0] for flag in flags}
    options = [f"--{flag}={limit}" for flag, limit in limits.items()]
    # A seed is no reason for another server.
    server = reciter(path.replace("seeded", "batched"), *options)
    fields = {"seed": 1} if path == "seeded" else {}
    for flag in (each for each in flags if each.startswith("prompt-cache")):
        what = f"with --{flag} 1, the oldest of {REQUESTS} prompts is still cached ({path})"
        expect(_keeps_the_oldest(server, fields), False, what)
    if others := [each for each in flags if not each.startswith("prompt-cache")]:
        found = _extremes(server, fields)
        for flag in others:
            limit = limits[flag]
            expect(max(found[flag], limit), limit, f"the most under --{flag} {limit} ({path})")


def _extremes(server: Reciter, fields: dict[str, Any]) -> dict[str, int]:
    """By flag, the most that several requests at once come to."""
    bodies = [server.body("." * 20 + server.prompt("abcdef"), **fields) for _ in range(REQUESTS)]
    for body in bodies:
        del body["max_tokens"]
    passes.clear()
    texts = [getattr(each, "text", "") for each in server.together(*product([COMPLETION], bodies))]
    control(all(text.startswith("abc") for text in texts), "the requests are served")
    return {
        "decode-concurrency": max((rows for rows, length in passes if length == 1), default=0),
        "prompt-concurrency": max(rows for rows, length in passes if length > 1),
        "prefill-step-size": max(length for _, length in passes),
        "max-tokens": max(map(len, texts)),
    }


def _keeps_the_oldest(server: Reciter, fields: dict[str, Any]) -> bool:
    prompts = [letter * 20 + server.prompt("a") for letter in "wxyz"[:REQUESTS]]
    *_, again = (server.complete(each, max_tokens=1, **fields) for each in [*prompts, prompts[0]])
    control(again.cached_tokens is not None, "the server counts cached tokens")
    return bool(again.cached_tokens)
