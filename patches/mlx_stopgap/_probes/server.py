"""Runs requests through mlx-lm's real server code, with no socket and no lasting thread.

Its objects are built as its `main` builds them. Only what would reach outside the probe is
replaced, and only for the probing thread: loading, threads and the distributed group.
"""

import argparse
import copy
import dataclasses
import functools
import gc
import io
import itertools
import json
import logging
import queue
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any, NamedTuple

import mlx.core as mx
from mlx_lm import server
from mlx_lm.tokenizer_utils import TokenizerWrapper

from .._core.edits import OUTERMOST, Edits, Function
from .._shared.server import Overlay
from .batches import Table, control
from .sampling import sampling
from .vocabulary import IDS, MARKERS, OTHER_END, SUCCESSORS, TOKENS, Tokenizer

NO_ANSWER = 0
MODEL_THAT_EXITS = "exits"
# Between them: both routes, whole and streamed, in the batch and, with a seed, outside it.
WAYS: list[dict[str, Any]] = [
    {},
    {"seed": 1, "stream": True, "chat": True},
    {"stream": True, "chat": True},
    {"seed": 1},
]


class Answer(NamedTuple):
    status: int
    text: str = ""  # With no answer, the cause.
    reasoning: str = ""
    logprobs: Any = None
    calls: int = 0
    kinds: frozenset[str] = frozenset()  # Of its packets.


def on_a_server(is_faulty: Callable[["Server"], bool], **settings: Any) -> bool:
    def probe() -> bool:
        with _no_logging() as errors:
            return is_faulty(Server(errors, **settings))

    return sampling(probe)


def two_ways(turn: int) -> list[dict[str, Any]]:
    """One in the batch and one outside it. Cases take turns, as all four for each would be slow."""
    return WAYS[2:] if turn % 2 else WAYS[:2]


class _Leave(BaseException):
    """Leaves mlx-lm's code, past everything that catches an `Exception`."""


class _Stuck(BaseException):
    """The generation loop goes round and takes no request."""


class _Requests(queue.Queue[Any]):
    """Runs the generation loop as soon as a request is put on it, until that has nothing to do."""

    def __init__(self, loop: Callable[[], None]) -> None:
        super().__init__()
        self._loop = loop
        self.followers: list[dict[str, Any]] = []  # A copy of each request, with these arguments.
        self.last_replies: queue.Queue[Any] | None = None
        self.their_queues: list[queue.Queue[Any]] = []
        self.on_token: Callable[[], None] = lambda: None  # As the handler reads one.

    def put(self, item: Any, block: bool = True, timeout: float | None = None) -> None:
        super().put(item)
        item[0].get = functools.partial(self._read, item[0].get)
        self.their_queues = [queue.Queue() for _ in self.followers]
        for changes, replies in zip(self.followers, self.their_queues, strict=True):
            super().put((replies, copy.copy(item[1]), dataclasses.replace(item[2], **changes)))
        try:
            self._loop()
        except (_Leave, _Stuck, Exception, SystemExit) as ending:
            # Closes the loop's BatchGenerator now, which on Metal holds the wired memory limit.
            traceback.clear_frames(ending.__traceback__)
            if isinstance(ending, _Leave):
                # The handler reads this only if its answer never came. It would wait for ever.
                self.last_replies = item[0]
                item[0].put(TimeoutError("the request is never answered"))
                return
            raise _Leave(ending) from ending
        raise _Leave("the generation loop has ended")

    def _read(self, get: Function, *args: Any, **kwargs: Any) -> Any:
        if hasattr(reply := get(*args, **kwargs), "token"):
            self.on_token()
        return reply

    def get(self, block: bool = True, timeout: float | None = None) -> Any:
        if block and self.empty():
            raise _Leave
        return super().get(block=False)


class _Patience:
    """Stands in for the loop's flag to stop, so that a loop that goes nowhere ends."""

    def __init__(self) -> None:
        self._rounds = itertools.count()

    def __bool__(self) -> bool:
        if next(self._rounds) > 1000:
            raise _Stuck
        return False


class _Handler(server.APIHandler):  # type: ignore[misc]
    def log_message(self, *_: Any) -> None:
        pass


class Server:
    def __init__(
        self,
        errors: list[str],
        padding: int = 0,
        new_cache: Any = None,
        flags: dict[str, Any] | None = None,
        tokenizer: Tokenizer | None = None,
        **tokenizing: Any,
    ) -> None:
        self._errors = errors
        self.model = Table(len(TOKENS) + padding, SUCCESSORS)
        self.model.new_cache = new_cache or self.model.new_cache
        tokenizing = {"tool_call_start": MARKERS[2], "tool_call_end": MARKERS[3]} | tokenizing
        self.tokenizer = TokenizerWrapper(
            tokenizer or Tokenizer(), eos_token_ids=[0, IDS[OTHER_END]], **tokenizing
        )
        self.store = server.LRUPromptCache()
        self.connection: Any = None  # A socket, for a probe that needs the handler to have one.
        options, threads = copy.copy(_default_options()), list[threading.Thread]()
        options.model, options.max_tokens = "probe", 8
        vars(options).update(flags or {})
        with self._apart(), _instead((threading.Thread, "start", threads.append)):
            provider = server.ModelProvider(options)
            self._generator = server.ResponseGenerator(provider, self.store)
        for thread in threads:
            vars(thread)["is_alive"] = lambda: True
        # Thread.run would work only once.
        loop = vars(self._generator._generation_thread)["_target"]
        self.requests = self._generator.requests = _Requests(loop)
        answer = self.ask("a", max_tokens=1)
        control(answer.text == "c", f"the server answers a plain request, but: {answer.text!r}")

    def recite(self, *tokens: str) -> None:
        """From now on, the first of these is followed by the others."""
        successors = {IDS[last]: [IDS[each]] for last, each in itertools.pairwise(tokens)}
        self.model.logits = Table(len(TOKENS), successors).logits

    def ask(self, cue: Any, /, **fields: Any) -> Answer:
        """`chat=True` chooses that route. The other fields go into the request."""
        chat = fields.pop("chat", False)
        prompt = {"messages": [{"role": "user", "content": cue}]} if chat else {"prompt": cue}
        body, route = json.dumps(prompt | fields), "chat/completions" if chat else "completions"
        request = f"POST /v1/{route} HTTP/1.0\r\nContent-Length: {len(body)}\r\n\r\n{body}"
        sent = io.BytesIO()
        send = self.connection.sendall if self.connection else sent.write
        socket = Overlay(
            self.connection, makefile=lambda *_: io.BytesIO(request.encode()), sendall=send
        )
        self._errors.clear()
        self._generator._stop, self.requests.last_replies = _Patience(), None
        try:
            with self._apart():
                _Handler(self._generator, socket, ("", 0), None, system_fingerprint="probe")
        except (_Leave, Exception) as error:
            return Answer(NO_ANSWER, self._errors[0] if self._errors else repr(error))
        if self.requests.last_replies and self.requests.last_replies.empty():
            return Answer(NO_ANSWER, "the request is never answered")
        return _read(sent.getvalue().decode()) if sent.tell() else Answer(NO_ANSWER)

    def _apart(self) -> Any:
        def load(path: str, *_: Any, return_config: bool = False, **__: Any) -> tuple[Any, ...]:
            if path == MODEL_THAT_EXITS:
                raise SystemExit(1)
            return (self.model, self.tokenizer, *([{}] if return_config else []))

        alone = SimpleNamespace(size=lambda: 1, rank=lambda: 0)
        return _instead(
            (server, "load", load),
            (mx.distributed, "init", lambda *_, **__: alone),
            (gc, "collect", lambda *_: 0),  # After a load. It would take most of the probes' time.
        )


@functools.cache
def _default_options() -> argparse.Namespace:
    """`main` parses its options before it does anything else."""

    parse = argparse.ArgumentParser.parse_known_args

    def stop_at_parsing(parser: argparse.ArgumentParser, *_: Any) -> None:
        raise _Leave(parse(parser, [])[0])

    try:
        # This is what parse_args calls in turn, so neither of the two can get past.
        with _instead((argparse.ArgumentParser, "parse_known_args", stop_at_parsing)):
            server.main()
    except _Leave as left:
        return argparse.Namespace(**vars(left.args[0]))
    raise TypeError("mlx_lm.server.main no longer parses its options with argparse")


@contextmanager
def _instead(*replacements: tuple[object, str, Function]) -> Iterator[None]:
    """Replace these functions for this thread alone."""
    edits, prober = Edits(), threading.get_ident()

    def choose(replacement: Function, original: Function, /, *args: Any, **kwargs: Any) -> Any:
        return (replacement if threading.get_ident() == prober else original)(*args, **kwargs)

    try:
        for owner, name, replacement in replacements:
            edits.wrap_method(owner, name, functools.partial(choose, replacement), OUTERMOST)
        yield
    finally:
        edits.undo()


def _read(reply: str) -> Answer:
    head, _, body = reply.partition("\r\n\r\n")
    if (status := int(head.split()[1])) != 200:
        return Answer(status, body)
    lines = [line.removeprefix("data: ") for line in body.splitlines()]
    packets = [json.loads(line) for line in lines if line.startswith("{")]
    if any("error" in packet for packet in packets):
        return Answer(
            NO_ANSWER if "HTTP/1" in body else 500, body
        )  # No client reads a second status.
    choices = [choice for packet in packets for choice in packet["choices"]]
    parts = [each.get("message") or each.get("delta") or each for each in choices]
    text = "".join(part.get("text") or part.get("content") or "" for part in parts)
    reasoning = "".join(part.get("reasoning") or "" for part in parts)
    calls = sum(len(part.get("tool_calls") or ()) for part in parts)
    kinds = frozenset(packet["object"] for packet in packets)
    return Answer(status, text, reasoning, choices[-1].get("logprobs"), calls, kinds)


@contextmanager
def _no_logging() -> Iterator[list[str]]:
    """Yields the errors that the server would have logged."""
    errors, prober = list[str](), threading.get_ident()

    def is_for_others(record: logging.LogRecord) -> bool:
        if record.thread == prober and record.levelno >= logging.ERROR:
            errors.append(record.getMessage())
        return record.thread != prober

    # With no handler, the server's first message would configure logging for the whole program.
    handler = logging.NullHandler()
    logging.root.addHandler(handler)
    logging.root.addFilter(is_for_others)
    try:
        yield errors
    finally:
        logging.root.removeFilter(is_for_others)
        logging.root.removeHandler(handler)
