"""Keep the limits that `--prompt-cache-bytes` and `--decode-concurrency` promise.

The server applies the first only as a request joins a batch, so never with a seed, a draft model or
`--kv-bits`. It raises the second to `--prompt-concurrency`.
"""

from typing import Any

from packaging.specifiers import SpecifierSet

from ._core.edits import Edits, Function
from ._core.patch import Patch
from ._shared.server import SERVER, mlx_server


def install(edits: Edits) -> None:
    edits.wrap_method(mlx_server().ResponseGenerator, "_serve_single", _trim_afterwards)
    edits.wrap_method(mlx_server().ResponseGenerator, "_generate", _prefill_no_more_than_decode)


def _trim_afterwards(original: Function, generator: Any, /, *args: Any) -> None:
    original(generator, *args)
    store, limit = generator.prompt_cache, getattr(generator.cli_args, "prompt_cache_bytes", None)
    # As in a batch, one cache stays until the next request, which may go on from it.
    while limit is not None and store.nbytes > limit and len(store) > 1:
        store.trim_to(n_sequences=len(store) - 1)


def _prefill_no_more_than_decode(original: Function, generator: Any) -> Any:
    flags = generator.cli_args
    flags.prompt_concurrency = min(flags.prompt_concurrency, max(flags.decode_concurrency, 1))
    return original(generator)


def probe() -> bool:
    from ._probes.server import Server, on_a_server

    def decodes_too_many(server: Server) -> bool:
        rows: list[int] = []
        server.model.on_input = lambda inputs: rows.append(len(inputs) * (inputs.shape[1] == 1))
        server.requests.followers = [{}, {}]
        server.ask("a", max_tokens=3)
        return max(rows) > 2

    def keeps_too_much(server: Server) -> bool:
        for cue in "def":
            server.ask(cue * 3, max_tokens=1, seed=1)
        return len(server.store) > 1

    has_limit = hasattr(mlx_server().LRUPromptCache, "trim_to")
    return on_a_server(decodes_too_many, flags={"decode_concurrency": 2}) or any(
        on_a_server(keeps_too_much, flags={"prompt_cache_bytes": 1, "draft_model": draft})
        for draft in (None, "probe") * has_limit
    )


PATCH = Patch(
    id="server-flag-limits",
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
