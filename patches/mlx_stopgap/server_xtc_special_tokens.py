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

# While the server makes a sampler, the request's arguments and its model's tokenizer.
_making: ContextVar[tuple[Any, Any] | None] = ContextVar("making", default=None)
# The settings of the last request that was counted. Another patch may try its sampler first.
_counted: ContextVar[Any] = ContextVar("counted", default=None)


def install(edits: Edits) -> None:
    server = mlx_server()
    edits.wrap_function(server._make_sampler, _note_request)
    edits.wrap_function(server.make_sampler, _spare_newline_and_ends)


def _note_request(
    original: Function, /, arguments: Any, tokenizer: Any, *args: Any, **kwargs: Any
) -> Any:
    token = _making.set((arguments, tokenizer))
    try:
        return original(arguments, tokenizer, *args, **kwargs)
    finally:
        _making.reset(token)


def _spare_newline_and_ends(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    if making := _making.get():
        arguments, tokenizer = making
        spared = [*tokenizer.encode("\n"), *tokenizer.eos_token_ids]
        if kwargs.get("xtc_special_tokens") != spared:
            _count_if_used(arguments.sampling)
        kwargs["xtc_special_tokens"] = spared
    return original(*args, **kwargs)


def _count_if_used(sampling: Any) -> None:
    if sampling.temperature and sampling.xtc_probability and _counted.get() is not sampling:
        _counted.set(sampling)
        PATCH.note_change("XTC was given a flat list of the tokens to spare")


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
