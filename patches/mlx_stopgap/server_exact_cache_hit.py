"""Leave at least one token of a prompt to be processed after a prompt cache hit.

When the cache holds exactly the prompt, nothing is left to compute the first logits from, and the
generation thread dies.
"""

from typing import Any

from packaging.specifiers import SpecifierSet

from ._core.edits import Edits, Function
from ._core.patch import Patch
from ._shared.server import SERVER, mlx_server


def install(edits: Edits) -> None:
    edits.wrap_method(mlx_server().LRUPromptCache, "fetch_nearest_cache", _leave_a_token)


def _leave_a_token(original: Function, caches: Any, /, model: Any, tokens: list[int]) -> Any:
    cache, rest = original(caches, model, tokens)
    if rest or not tokens:
        return cache, rest
    if len(tokens) == 1:
        return None, tokens
    del cache  # It is a copy, and may be large.
    # mlx-lm trims the cache if it can be trimmed, and otherwise falls back on a shorter one.
    cache, rest = original(caches, model, tokens[:-1])
    return cache, [*rest, tokens[-1]]


def probe() -> bool:
    from ._probes.server import Server

    # The server has just answered "a" with "c".
    return Server().ask("ac", max_tokens=2).text.strip() != "END"


PATCH = Patch(
    id="server-exact-cache-hit",
    symptom="A prompt that equals an earlier prompt plus its reply ends generation for everyone.",
    affects=SpecifierSet(">=0.30.7"),
    upstream_status="proposed",
    upstream_links=(
        "https://github.com/ml-explore/mlx-lm/issues/1215",
        "https://github.com/ml-explore/mlx-lm/pull/1887",
    ),
    scenarios=("server-exact-cache-hit",),
    install=install,
    probe=probe,
    waits_for=SERVER,
)
