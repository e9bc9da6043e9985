"""Leave at least one token of a prompt to be processed after a prompt cache hit.

When the cache holds exactly the prompt, nothing is left to compute the first logits from, and the
generation thread dies.
"""

import importlib
import weakref
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import Any

from packaging.specifiers import SpecifierSet

from ._core.edits import Edits, Function
from ._core.patch import Patch
from ._shared.server import SERVER, mlx_server

# On a generation thread, its server's store. Any other caller gets mlx-lm's own answer.
_served: ContextVar[Callable[[], Any]] = ContextVar("served", default=lambda: None)


def install(edits: Edits) -> None:
    edits.wrap_method(mlx_server().ResponseGenerator, "_tokenize", _note_store)
    edits.wrap_method(mlx_server().LRUPromptCache, "fetch_nearest_cache", _leave_a_token)


def _note_store(original: Function, generator: Any, /, *args: Any) -> Any:
    _served.set(weakref.ref(generator.prompt_cache))
    return original(generator, *args)


def _leave_a_token(original: Function, caches: Any, /, model: Any, tokens: list[int]) -> Any:
    cache, rest = original(caches, model, tokens)
    if rest or not tokens or caches is not _served.get()():
        return cache, rest
    PATCH.note_change("a prompt was wholly in the cache, so its last token was processed again")
    if len(tokens) == 1:  # No witness: the server stores no cache of a single token.
        return None, tokens
    del cache  # It is a copy, and may be large.
    # mlx-lm trims the cache if it can be trimmed, and otherwise falls back on a shorter one.
    cache, rest = original(caches, model, tokens[:-1])
    return cache, [*rest, tokens[-1]]


def probe() -> bool:
    from ._probes.server import Server, on_a_server

    caches = importlib.import_module("mlx_lm.models.cache")

    def fails_on_a_hit(server: Server) -> bool:
        for prompt, way in (("!!!a", {}), ("ddda", {"seed": 1, "chat": True})):
            reply = server.ask(prompt, max_tokens=1, **way).text
            if server.ask(prompt + reply, max_tokens=1, **way).text.strip() != "E":
                return True
        return False

    def feeds_a_token_twice(further: Callable[[], list[Any]], server: Server) -> bool:
        model, offsets = server.model, list[int]()
        model.further_caches = further
        prompt = "ddda" + server.ask("ddda", max_tokens=1, seed=1).text
        model.on_cache = lambda cache: offsets.append(cache[0].offset)
        server.ask(prompt, max_tokens=1, seed=1)
        return offsets[:1] == [len(server.tokenizer.encode(prompt))]

    kinds = [caches.KVCache, lambda: caches.RotatingKVCache(4), lambda: caches.ArraysCache(1)]
    return (
        any(on_a_server(fails_on_a_hit, new_cache=kind) for kind in kinds)
        or on_a_server(fails_on_a_hit, flags={"draft_model": "probe"})
        # Caches that cannot be trimmed: behind one that can, and a full window.
        or on_a_server(partial(feeds_a_token_twice, lambda: [caches.ArraysCache(1)]))
        or on_a_server(partial(feeds_a_token_twice, list), new_cache=kinds[1])
    )


PATCH = Patch(
    id="server-exact-cache-hit",
    kind="crash",
    needed_by="any mlx_lm.server",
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
