"""Give the server's XTC sampler a flat list of the tokens that it must spare.

The server nests the newline's tokens inside that list, which the sampler cannot index with. It
also names one end-of-sequence token where a model may have several.
"""

from contextvars import ContextVar
from typing import Any

from packaging.specifiers import SpecifierSet

from ._core.edits import Edits, Function
from ._core.patch import Patch
from ._shared.server import SERVER, mlx_server

# While the server makes a sampler, its model's tokenizer.
_tokenizer: ContextVar[Any] = ContextVar("tokenizer", default=None)


def install(edits: Edits) -> None:
    server = mlx_server()
    edits.wrap_function(server._make_sampler, _note_tokenizer)
    edits.wrap_function(server.make_sampler, _spare_newline_and_ends)


def _note_tokenizer(
    original: Function, /, arguments: Any, tokenizer: Any, *args: Any, **kwargs: Any
) -> Any:
    token = _tokenizer.set(tokenizer)
    try:
        return original(arguments, tokenizer, *args, **kwargs)
    finally:
        _tokenizer.reset(token)


def _spare_newline_and_ends(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    if (tokenizer := _tokenizer.get()) is not None:
        kwargs["xtc_special_tokens"] = [*tokenizer.encode("\n"), *tokenizer.eos_token_ids]
    return original(*args, **kwargs)


def probe() -> bool:
    from ._probes.server import WAYS, Server, on_a_server

    xtc: dict[str, Any] = {"temperature": 0.01, "xtc_probability": 1.0, "xtc_threshold": 0.1}

    def fails_to_spare(server: Server) -> bool:
        # After these, the likeliest token is the newline, the end token and a second end token.
        return any(
            server.ask(cue, **xtc, **way)[:2] != (200, text)
            for cue, text in {"1": "\n", "2": "", "3": ""}.items()
            for way in WAYS[:2]
        )

    return on_a_server(fails_to_spare)


PATCH = Patch(
    id="server-xtc-special-tokens",
    kind="crash",
    needed_by="with XTC",
    symptom="Any request that samples with XTC ends generation for everyone.",
    affects=SpecifierSet(">=0.30.7,<0.32.0"),
    upstream_status="fixed",
    upstream_links=(
        "https://github.com/ml-explore/mlx-lm/issues/1257",
        "https://github.com/ml-explore/mlx-lm/pull/1176",
    ),
    scenarios=("server-xtc-shift", "server-xtc-beside", "server-xtc-spared", "server-xtc-seed"),
    install=install,
    probe=probe,
    waits_for=SERVER,
)
