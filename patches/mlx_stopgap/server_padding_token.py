"""Give no text for a token that the tokenizer lacks.

A model's output is often padded to more rows than its tokenizer has tokens, and a high temperature
or a `logit_bias` can pick one. The SentencePiece detokenizer then raises in the generation thread.
"""

import importlib
from contextlib import suppress
from functools import partial
from typing import Any

from packaging.specifiers import SpecifierSet

from ._core.edits import Edits, Function
from ._core.patch import Patch
from ._shared.server import SERVER


def install(edits: Edits) -> None:
    edits.wrap_method(_detokenizer_class(), "add_token", _skip_padding)


def _detokenizer_class() -> Any:
    return importlib.import_module("mlx_lm.tokenizer_utils").SPMStreamingDetokenizer


def _skip_padding(original: Function, detokenizer: Any, token: int) -> None:
    if token < len(detokenizer.tokenmap):
        original(detokenizer, token)
    else:
        PATCH.note_change("a token beyond the vocabulary was given no text")


def probe() -> bool:
    from ._probes.server import Server, on_a_server
    from ._probes.vocabulary import IDS, PADDING

    def fails_on_padding(server: Server) -> bool:
        cases = [("g", {}), ("h", {"max_tokens": 1}), ("h", {"seed": 1}), ("g", {"seed": 1})]
        if any(server.ask(cue, **fields).status != 200 for cue, fields in cases):
            return True
        detokenizer = server.tokenizer.detokenizer
        detokenizer.reset()
        for token in (IDS["<0xC3>"], len(IDS), IDS["<0xA9>"]):  # It splits a character's bytes.
            with suppress(IndexError):  # The server may keep such a token from it.
                detokenizer.add_token(token)
        return bool(detokenizer.text != "\u00e9")

    kinds = [partial(_detokenizer_class(), trim_space=each) for each in (True, False)]
    return any(on_a_server(fails_on_padding, padding=PADDING, detokenizer_class=k) for k in kinds)


PATCH = Patch(
    id="server-padding-token",
    kind="crash",
    needed_by="SentencePiece models",
    symptom="Sampling a token beyond a SentencePiece vocabulary ends generation for everyone.",
    affects=SpecifierSet(">=0.30.7"),
    upstream_status="unreported",
    upstream_links=(),
    scenarios=("server-survives-padding-token",),
    install=install,
    probe=probe,
    waits_for=SERVER,
)
