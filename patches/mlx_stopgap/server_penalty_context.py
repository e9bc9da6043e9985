"""Let the penalties see the whole prompt, on every path.

Outside the batch they see only the tokens that were not cached, and with a draft model only the
last one. So the same request gets another reply the second time.
"""

import importlib
from contextvars import ContextVar
from typing import Any

from packaging.specifiers import SpecifierSet

from ._core.edits import Edits, Function
from ._core.patch import Patch
from ._shared.server import SERVER, mlx_server

# On a generation thread, the prompt of the request that it is starting.
_prompt: ContextVar[list[int] | None] = ContextVar("prompt", default=None)


def install(edits: Edits) -> None:
    edits.wrap_method(mlx_server().ResponseGenerator, "_tokenize", _note_prompt)
    edits.wrap_method(mlx_server(), "_make_logits_processors", _seeing_the_prompt)


def _note_prompt(original: Function, /, *args: Any) -> Any:
    tokenized = original(*args)
    _prompt.set(tokenized[0] if isinstance(tokenized, tuple) else tokenized)
    return tokenized


def _seeing_the_prompt(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    prompt = _prompt.get()
    _prompt.set(None)
    processors = original(*args, **kwargs)
    # No witness: a caller other than the server gets mlx-lm's own.
    return [_AfterPrompt(each, prompt[:]) for each in processors] if prompt else processors


class _AfterPrompt:
    def __init__(self, processor: Function, prompt: list[int]) -> None:
        self._processor, self._prompt = processor, prompt
        self._mx: Any = importlib.import_module("mlx.core")
        self._missing: Any = None

    def __call__(self, tokens: Any, logits: Any) -> Any:
        if self._missing is None:  # The first call has the end of the prompt, and nothing else.
            self._missing = self._mx.array(self._prompt[: -len(tokens)], self._mx.uint32)
        if self._missing.size:
            tokens = self._mx.concatenate([self._missing, tokens])
        return self._processor(tokens, logits)


def probe() -> bool:
    from ._probes.server import Server, on_a_server

    def forgets_the_prompt(server: Server) -> bool:
        # After "1" the likeliest token is the newline, which the prompt has, and then "x".
        prompt, kinds = "!\n" + "!" * 30 + "1", ["repetition", "presence", "frequency"]
        usual: dict[str, Any] = {"max_tokens": 1, "logit_bias": {"0": -1}}
        # The other kinds are there too, but are too slight to matter.
        usual |= {"repetition_penalty": 1.001, "frequency_penalty": 0.001}
        # Where the prompt has "x", a negative penalty makes that the likelier.
        reward = {"presence_penalty": -2, "presence_context_size": 40, "seed": 1}
        rewarded = (server.ask("x" + "!" * 30 + "1", **usual, **reward) for _ in range(2 * has_all))
        # A context of 0 is the whole text.
        whole = {"repetition_penalty": 9, "repetition_context_size": 0, "seed": 1}
        unbounded = (server.ask(prompt, **usual | whole) for _ in range(2))
        return any(
            each.status == 200 and each.text != "x" for each in (*rewarded, *unbounded)
        ) or any(
            server.ask(prompt, **usual | way | {f"{k}_penalty": 9, f"{k}_context_size": 40}).text
            != "x"
            for k in kinds[: 3 if has_all else 1]
            for way in ({}, {}, {"seed": 1}, {"seed": 1})
        )

    has_all = "presence_penalty" in mlx_server().LogitsProcessorArguments.__dataclass_fields__
    ways: list[dict[str, Any]] = [{}, {"draft_model": "probe"}, {"kv_bits": 8}]
    return any(on_a_server(forgets_the_prompt, flags=flags) for flags in ways)


PATCH = Patch(
    id="server-penalty-context",
    kind="wrong",
    needed_by="with a seed or a draft model",
    symptom="With a seed or a draft model, penalties miss the prompt or its cached part.",
    affects=SpecifierSet(">=0.30.7"),
    upstream_status="unreported",
    upstream_links=(),
    scenarios=("server-penalty-cache-hit", "server-penalty-paths"),
    install=install,
    probe=probe,
    waits_for=SERVER,
)
