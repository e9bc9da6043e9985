"""Runs one request through mlx-lm's real server code, with no socket and no lasting thread."""

import io
import json
import logging
import queue
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from types import SimpleNamespace
from typing import Any, NamedTuple

from mlx_lm import server
from mlx_lm.tokenizer_utils import TokenizerWrapper

from .batches import Table, control
from .sampling import sampling

# A prompt's last character picks the reply. After `d` come `d`, `e` and `f` at random.
_REPLIES = [["a", "c", " E", "ND", "x"], ["j", "k", "<"], ["s", "u<", "think>", "v</think>t"]]
_MARKERS = ["<think>", "</think>", "<tool_call>", "</tool_call>"]
_TOKENS = ["<end>", *"defEND!\n", *(token for reply in _REPLIES for token in reply), *_MARKERS]
_IDS = {token: id for id, token in enumerate(_TOKENS)}
_SUCCESSORS = {_IDS[a]: [_IDS[b]] for reply in _REPLIES for a, b in pairwise(reply)}
_SUCCESSORS |= {_IDS[face]: [_IDS[each] for each in "def"] for face in "def"}

NO_ANSWER = 0


class Answer(NamedTuple):
    status: int
    text: str = ""
    logprobs: Any = None


class Tokenizer:
    vocab = _IDS
    eos_token_id, bos_token, chat_template, clean_up_tokenization_spaces = 0, None, None, False

    def __len__(self) -> int:
        return len(_TOKENS)

    def get_vocab(self) -> dict[str, int]:
        return _IDS

    def encode(self, text: str, **_: Any) -> list[int]:
        return [_IDS[text]] if text in _MARKERS else [_IDS.get(each, 1) for each in text]

    def decode(self, ids: list[int], **_: Any) -> str:
        return "".join(self.convert_ids_to_tokens(ids))

    def convert_ids_to_tokens(self, ids: Any) -> Any:
        return _TOKENS[ids] if isinstance(ids, int) else [_TOKENS[id] for id in ids]

    def apply_chat_template(self) -> None:
        """mlx-lm looks at this method, and no probe calls it."""


class _Options(SimpleNamespace):
    def __getattr__(self, name: str) -> None:
        """An option that is not listed is unset."""


class _Ended(BaseException):
    """Leaves the server's loops, past everything that catches an `Exception`."""


class _Requests:
    """A queue that runs the generation loop as soon as a request is put on it."""

    def __init__(self, generator: Any) -> None:
        self._generator = generator
        self._waiting: list[Any] = []

    def put(self, request: Any) -> None:
        self._waiting = [request]
        try:
            self._generator._generate()
        except (_Ended, Exception) as ending:
            # Closes the loop's BatchGenerator now, which on Metal holds the wired memory limit.
            traceback.clear_frames(ending.__traceback__)
            if isinstance(ending, Exception):
                raise _Ended from ending

    def get_nowait(self) -> Any:
        if not self._waiting:
            raise queue.Empty
        return self._waiting.pop()

    def get(self, timeout: float) -> Any:
        if not self._waiting:
            raise _Ended  # It waits only when it has nothing to do.
        return self._waiting.pop()


class _Handler(server.APIHandler):  # type: ignore[misc]
    def log_message(self, *_: Any) -> None:
        pass


class Server:
    def __init__(self) -> None:
        model = self.model = Table(len(_TOKENS), _SUCCESSORS)
        tool_markers = {"tool_call_start": _MARKERS[2], "tool_call_end": _MARKERS[3]}
        tokenizer = TokenizerWrapper(Tokenizer(), **tool_markers)
        options = _Options(max_tokens=8, temp=0.0, top_p=1.0, top_k=0, min_p=0.0)
        vars(options).update(num_draft_tokens=0, allowed_origins="*", chat_template_args={})
        vars(options).update(decode_concurrency=4, prompt_concurrency=4, prefill_step_size=64)
        provider = _Options(model=model, tokenizer=tokenizer, cli_args=options, is_batchable=True)
        vars(provider).update(load=lambda *_: (model, tokenizer), load_default=lambda: None)
        # Not through __init__, which would start a thread and join a distributed group.
        self._generator = object.__new__(server.ResponseGenerator)
        vars(self._generator).update(
            model_provider=provider,
            prompt_cache=server.LRUPromptCache(),
            requests=_Requests(self._generator),
            generation_available=lambda: True,
            _state_machine_cache={},
            _time_budget=range(64),
            _is_distributed=False,
            _stop=False,
        )
        control(self.ask("a", max_tokens=1).text == "c", "the server answers a plain request")

    def ask(self, prompt: str, **fields: Any) -> Answer:
        body = json.dumps({"prompt": prompt, **fields})
        request = f"POST /v1/completions HTTP/1.0\r\nContent-Length: {len(body)}\r\n\r\n{body}"
        sent = io.BytesIO()
        socket = SimpleNamespace(
            makefile=lambda *_: io.BytesIO(request.encode()), sendall=sent.write
        )

        def serve() -> bool:
            try:
                _Handler(self._generator, socket, ("", 0), None, system_fingerprint="probe")
            except (_Ended, Exception):
                return False
            return True

        with _no_logging():
            is_answered = sampling(serve) if fields.get("temperature") else serve()
        return _read(sent.getvalue().decode()) if is_answered else Answer(NO_ANSWER)


def _read(reply: str) -> Answer:
    head, _, body = reply.partition("\r\n\r\n")
    if (status := int(head.split()[1])) != 200:
        return Answer(status, body)
    lines = [line.removeprefix("data: ") for line in body.splitlines()]
    choices = [json.loads(line)["choices"][0] for line in lines if line.startswith("{")]
    return Answer(status, "".join(each["text"] for each in choices), choices[-1].get("logprobs"))


@contextmanager
def _no_logging() -> Iterator[None]:
    # With no handler, the server's first message would configure logging for the whole program.
    handler, silence = logging.NullHandler(), logging.Filter("no logger")
    logging.root.addHandler(handler)
    logging.root.addFilter(silence)
    try:
        yield
    finally:
        logging.root.removeFilter(silence)
        logging.root.removeHandler(handler)
