"""Keep the limits that `--prompt-cache-bytes` and `--decode-concurrency` promise.

The server applies the first only as a request joins a batch, so never with a seed, a draft model or
`--kv-bits`. It raises the second to `--prompt-concurrency`.
"""

from contextvars import ContextVar
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from packaging.specifiers import SpecifierSet

from ._core.edits import Edits, Function
from ._core.patch import Patch
from ._shared.server import SERVER, mlx_server

# While a request is served outside the batch, the limit on the stored caches.
_limit: ContextVar[int | None] = ContextVar("limit", default=None)
# On a generation thread, its server's options. They are the user's, so they are only read.
_flags: ContextVar[Any] = ContextVar("flags", default=None)
# The batches that have been narrowed, each with the sizes that mlx-lm gave it.
_stock_sizes: WeakKeyDictionary[Any, tuple[int, int]] = WeakKeyDictionary()


def install(edits: Edits) -> None:
    server = mlx_server()
    edits.wrap_method(server.ResponseGenerator, "_serve_single", _note_limit)
    edits.wrap_method(server.LRUPromptCache, "insert_cache", _make_room_first)
    edits.wrap_method(server.ResponseGenerator, "_generate", _note_flags)
    edits.wrap_method(server.BatchGenerator, "__init__", _prefill_no_more_than_decode)
    edits.on_undo(_restore_sizes)


def _note_limit(original: Function, generator: Any, /, *args: Any) -> Any:
    token = _limit.set(getattr(generator.cli_args, "prompt_cache_bytes", None))
    try:
        return original(generator, *args)
    finally:
        _limit.reset(token)


def _make_room_first(original: Function, store: Any, /, *args: Any, **kwargs: Any) -> Any:
    """As in a batch, the newest cache stays whatever its size: the next turn goes on from it."""
    if (limit := _limit.get()) is not None:
        _, _, cache = args
        store.trim_to(n_bytes=limit - sum(layer.nbytes for layer in cache))
    return original(store, *args, **kwargs)


def _note_flags(original: Function, generator: Any) -> Any:
    token = _flags.set(generator.cli_args)
    try:
        return original(generator)
    finally:
        _flags.reset(token)  # No witness: the server is shutting down.


def _prefill_no_more_than_decode(
    original: Function, batch: Any, /, *args: Any, **kwargs: Any
) -> None:
    original(batch, *args, **kwargs)
    if (flags := _flags.get()) is None:  # No witness: this batch is not the server's.
        return
    if batch.prefill_batch_size > (limit := max(flags.decode_concurrency, 1)):
        _stock_sizes[batch] = batch.prefill_batch_size, batch.completion_batch_size
        batch.prefill_batch_size = batch.completion_batch_size = limit


def _restore_sizes() -> None:  # No witness: it takes the patch back.
    while _stock_sizes:
        batch, sizes = _stock_sizes.popitem()
        batch.prefill_batch_size, batch.completion_batch_size = sizes


def probe() -> bool:
    from ._probes.server import Server, on_a_server

    def decodes_too_many(limit: int, server: Server) -> bool:
        rows: list[int] = []
        server.model.on_input = lambda inputs: rows.append(len(inputs) * (inputs.shape[1] == 1))
        server.requests.followers = [{}, {}]
        server.ask("a", max_tokens=3)
        return max(rows) > limit

    def keeps_too_much(fields: dict[str, Any], server: Server) -> bool:
        for cue in "de":
            server.ask(cue * 3, max_tokens=1, **fields)
        return len(server.store) > 1

    def evicts_too_few(server: Server) -> bool:
        # A long one after short ones, and then one that shares its start.
        for prompt in ("ddd", "eee", "fff", "!" * 520, "!" * 519 + "d"):
            server.ask(prompt, max_tokens=1, seed=1)
            if len(prompt) > 3 and len(server.store) > 1:
                return True
        return False

    # Each way out of the batch: its flags, and the request's fields.
    ways: list[tuple[dict[str, Any], dict[str, Any]]] = [
        ({"prompt_cache_bytes": 1}, {"seed": 1}),
        ({"prompt_cache_bytes": 0}, {"seed": 1}),
        ({"prompt_cache_bytes": 1, "draft_model": "probe"}, {}),
        # Room for one request's caches, which take 2,048 bytes each, and not for the next.
        ({"prompt_cache_bytes": 7000, "draft_model": "probe"}, {}),
        ({"prompt_cache_bytes": 1, "kv_bits": 8}, {}),
    ]
    has_limit = hasattr(mlx_server().LRUPromptCache, "trim_to")
    if any(
        on_a_server(partial(decodes_too_many, n), flags={"decode_concurrency": n}) for n in (1, 2)
    ):
        return True
    return has_limit and (
        any(on_a_server(partial(keeps_too_much, fields), flags=flags) for flags, fields in ways)
        or on_a_server(evicts_too_few, flags={"prompt_cache_bytes": 7000})
    )


PATCH = Patch(
    id="server-flag-limits",
    kind="wrong",
    needed_by="with server limits",
    symptom=(
        "With a seed or a draft model, --prompt-cache-bytes is ignored; so is a "
        "--decode-concurrency below --prompt-concurrency."
    ),
    affects=SpecifierSet(">=0.30.7"),
    upstream_status="unreported",
    upstream_links=(),
    scenarios=("server-limit-cache-bytes", "server-limit-concurrency", "server-limit-others"),
    install=install,
    probe=probe,
    waits_for=SERVER,
)
