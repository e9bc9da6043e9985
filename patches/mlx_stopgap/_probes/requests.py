"""The wrong requests that the probe of `server-bad-requests` sends."""

from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

from .server import MODEL_THAT_EXITS, NO_ANSWER, Server
from .vocabulary import TOKENS

_NAN = float("nan")
_PENALTIES = [f"{kind}_penalty" for kind in ("repetition", "presence", "frequency")]

# Each must get a 4xx that names its field.
_WRONG: dict[str, list[Any]] = {
    "stop": [5, [["x"]]],
    "temperature": ["hot", -1, _NAN],
    "top_p": [2],
    "min_p": [_NAN],
    "max_tokens": [-3],
    "seed": ["one", 2**70],
    "logit_bias": [{"5": None}, {str(10**20): 1}, {str(len(TOKENS)): 1}, {"1": _NAN}],
    **{field: [_NAN] for field in _PENALTIES},
}
# Each must get an answer, whichever.
_DOUBTFUL: dict[str, list[Any]] = {
    "prompt": ["", None, [], [[1]], "\ud800"],
    "messages": [[], [7], [{}], None],
    "top_k": [len(TOKENS), 10**6, None, True],
    "temperature": [1e-320, 10**400, None],
    "top_logprobs": [True],
    "max_tokens": [0, None],
    "max_completion_tokens": [0],
    "seed": [-1, 2**64],
    "stop": [[None], "\ud800", {"z": 1}],
    "logit_bias": [{"x": 1}, {"1": [1]}, [1]],
    "model": [7, MODEL_THAT_EXITS],
    "draft_model": [[1]],
    "repetition_context_size": [2**64],
    **{field: [10**400] for field in _PENALTIES},
}
_STREAM_OPTIONS: list[Any] = [{}, 1, [], {"other": 1}]
# The server checks these in the generation thread, which has two paths.
_NEED_THE_MODEL = ("prompt", "top_k", "logit_bias")


def is_harmed_by_one(server: Server) -> bool:
    for options in _STREAM_OPTIONS:
        if _fails(server.ask("a", max_tokens=1, stream=True, stream_options=options).status):
            return True
    emptied = server.ask("a", max_tokens=1, stop=["", "x"])
    if emptied.status == 200 and emptied.text != "c":
        return True
    for field, request in _requests(_DOUBTFUL):
        if _fails(server.ask("a", chat=field == "messages", **request).status):
            return True
    # From here on the model raises: MLX would add a bias beyond the vocabulary to other memory.
    server.model.logits = None
    server.model.args = SimpleNamespace(vocab_size=len(TOKENS))  # So far, only its tokenizer told.
    for field, request in _requests(_WRONG):
        answer = server.ask("a", **request)
        if answer.status // 100 != 4 or field not in answer.text:
            return True
    return False


def _fails(status: int) -> bool:
    return status == NO_ANSWER or status >= 500


def _requests(values: dict[str, list[Any]]) -> Iterator[tuple[str, dict[str, Any]]]:
    usual = {"temperature": 1, "max_tokens": 1, "repetition_penalty": 1.1}
    for field in values:
        for path in [{}, {"seed": 1}] if field in _NEED_THE_MODEL else [{}]:
            yield from ((field, usual | path | {field: value}) for value in values[field])
