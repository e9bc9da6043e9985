"""Runs inside a release: what long replies cost the real server, stock and patched.

Each reply is sent whole and streamed. The handler's time has no step of the model in it. The whole
process includes the steps and the client, and its memory the imports. The last column is the
growth of the patched handler's time from one size to the next: 10 is in proportion.
"""

import importlib
import json
import os
import secrets
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from subprocess import PIPE, Popen
from types import SimpleNamespace
from typing import Any, NamedTuple

import mlx.core as mx

from stopgap_harness.kit.http.in_process import InProcessServer
from stopgap_harness.kit.http.routes import CHAT_ROUTES
from stopgap_harness.kit.models import reciting
from stopgap_harness.served_model.folder import write_model
from stopgap_harness.served_model.tokenizer import vocabulary
from stopgap_harness.worker.cores import stay_on_one_core
from stopgap_harness.worker.memory import peak_megabytes

SCALES = (1, 10, 100)
# Past this many times stock's time, the next size could take hours, or all the memory.
BLOWN_UP = 3
ROW = "{:<30}{:<21}{:<21}{:<18}{:<11}{}"
CUE = "~"
# Long tokens, so that the model's steps do not hide what reading the reply costs.
WORDS, DIGITS = (
    "It is a line of text with <b>a tag</b>, as a User may ask.\n" * 8,
    "1234567890" * 10,
)
PROPERTIES = {"v": {"type": "integer"}, "text": {"type": "string"}}
TOOL = {"name": "f", "parameters": {"type": "object", "properties": PROPERTIES}}
FIELDS = {
    "tools": [{"type": "function", "function": TOOL}],
    "stop": ["\nUser:", "\nIt is over", "</s>"],  # Each is begun often, and never finished.
    "max_tokens": 10**6,
}


@dataclass(frozen=True)
class Shape:
    tokens: Callable[[int], Sequence[str]]  # Of a reply, given how often its middle repeats.
    usual: int
    parser: str = "json_tools"


def between(start: Sequence[str], middle: str, end: Sequence[str]) -> Callable[[int], list[str]]:
    return lambda count: [*start, *[middle] * count, *end]


def calls(closing: str) -> Callable[[int], list[str]]:
    call = '{"name": "f", "arguments": {"v": %d' + closing
    return lambda count: [
        token for number in range(count) for token in ("<tool_call>", call % number, "</tool_call>")
    ]


def in_tags(opening: str, closing: str) -> Callable[[int], list[str]]:
    return between(["<tool_call>", opening], WORDS, [closing, "</tool_call>"])


SHAPES = {
    "text with stops": Shape(between([], WORDS, []), 10),
    "reasoning": Shape(between(["Sure. ", "<think>"], WORDS, ["</think>", "ok"]), 10),
    "pythonic digits": Shape(
        between([*"<|tool_call_start|>", "[f(v="], DIGITS, [")]", *"<|tool_call_end|>"]),
        8,
        "pythonic",
    ),
    "glm47 string": Shape(
        in_tags("f<arg_key>text</arg_key><arg_value>", "</arg_value>"), 10, "glm47"
    ),
    "qwen3_coder string": Shape(
        in_tags("\n<function=f>\n<parameter=text>\n", "\n</parameter>\n</function>\n"),
        10,
        "qwen3_coder",
    ),
    "broken calls": Shape(calls("}"), 40),
    "good calls": Shape(calls("}}"), 40),
}


class Cost(NamedTuple):
    """Of a reply once whole and once streamed. Times are the processor's, in milliseconds."""

    in_handler: float  # The request's own thread, where replies are read. No step runs there.
    in_all: float
    peak_mb: int
    calls: int


class Model(reciting.Model):
    """Says `reply` after the cue. Unlike its parent it never reads its cache, so a step is O(1)."""

    reply: Sequence[int] = ()
    _rest: Iterator[int] = iter(())

    def __call__(self, inputs: Any, cache: list[Any] | None = None, **_: Any) -> Any:
        for layer in cache or ():
            layer.update_and_fetch(inputs[:, None, :, None], inputs[:, None, :, None])
        if inputs.tolist() == [[ord(CUE)]]:
            Model._rest = iter(Model.reply)
        token = next(Model._rest, self._args.eos_token_id[0])
        return mx.where(mx.arange(self._args.vocab_size) == token, 0.0, -40.0)[None, None]


def time_handlers() -> list[float]:
    """Each request has a new thread, and adds that thread's time to the list."""
    handler, seconds = importlib.import_module("mlx_lm.server").APIHandler, []
    finish = handler.finish

    def note_and_finish(self: Any) -> None:
        seconds.append(time.thread_time())
        finish(self)

    handler.finish = note_and_finish
    return seconds


def serve(shape: Shape, patched: bool, folder: Path) -> None:
    """Answers each count on standard input with the cost of a reply of that size."""
    stay_on_one_core()
    if patched:
        importlib.import_module("mlx_stopgap").apply()
    script = {CUE: dict.fromkeys(shape.tokens(shape.usual * SCALES[-1]), 1.0)}
    ids = vocabulary(script)
    architecture = SimpleNamespace(Model=Model, ModelArgs=reciting.ModelArgs)
    sys.modules["mlx_lm.models.stopgap_reply"] = architecture  # type: ignore[assignment]
    file = write_model(folder, script, model_type="stopgap_reply") / "tokenizer_config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"tool_parser_type": shape.parser}))
    server = InProcessServer(["--model", str(folder), "--log-level=ERROR"])
    handler_seconds = time_handlers()
    for count in map(int, sys.stdin):
        handler_seconds.clear()
        Model.reply = [ids[token.encode()] for token in shape.tokens(count)]
        began = time.process_time()
        for route in CHAT_ROUTES:
            body = FIELDS | route.body(secrets.token_hex(4) + CUE) | {"stream": route.stream}
            answer = server.receive(server.send(route.endpoint, body))
        times = sum(handler_seconds) * 1000, (time.process_time() - began) * 1000
        cost = Cost(*times, peak_megabytes(), len(answer.tool_calls))
        print(json.dumps(cost), flush=True)


@contextmanager
def serving(name: str, side: str) -> Iterator[Callable[[int], Cost]]:
    """A server in a process of its own, so that the peak memory is that of one shape and side."""

    def cost(count: int) -> Cost:
        assert child.stdin and child.stdout
        print(count, file=child.stdin, flush=True)
        if not (line := child.stdout.readline()):
            log.seek(0)
            raise ChildProcessError(f"{side} failed at {count} repeats: {log.read()[-300:]}")
        return Cost(*json.loads(line))

    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as log:
        command = [sys.executable, __file__, name, side, folder]
        with Popen(command, stdin=PIPE, stdout=PIPE, stderr=log, text=True) as child:
            try:
                yield cost
            finally:
                child.kill()


def compare(name: str, shape: Shape) -> None:
    with serving(name, "stock") as on_stock, serving(name, "patched") as on_patched:
        for warm_up in (on_stock, on_patched):
            warm_up(1)
        before = None
        for count in (shape.usual * scale for scale in SCALES):
            stock, patched = on_stock(count), on_patched(count)
            size = len("".join(shape.tokens(count))) / 1000
            cells = [
                over(patched.in_handler, stock.in_handler),
                over(patched.in_all, stock.in_all),
                over(patched.peak_mb, stock.peak_mb),
                f"{patched.calls}/{stock.calls}",
                f"{patched.in_handler / before:.1f}" if before else "",
            ]
            print(ROW.format(f"{name}, {size:.1f} KB", *cells), flush=True)
            if before and patched.in_all > BLOWN_UP * stock.in_all:
                print(f"{name}: out of proportion, so no longer reply is tried")
                return
            before = patched.in_handler


def over(patched: float, stock: float) -> str:
    return f"{patched:.0f}/{stock:.0f} = {patched / stock:.2f}"


def main() -> None:
    if len(sys.argv) > 1:
        name, side, folder = sys.argv[1:]
        try:
            serve(SHAPES[name], side == "patched", Path(folder))
        except Exception:
            traceback.print_exc()
        os._exit(1)  # The generation thread would keep the process alive.
    titles = ("handler, ms", "in all, ms", "peak MB", "calls", "patched handler grew by")
    print(ROW.format("patched/stock", *titles))
    for name, shape in SHAPES.items():
        try:
            compare(name, shape)
        except ChildProcessError as failure:  # A server that is silent for 20 s, for one.
            print(f"{name}: {failure}", flush=True)


if __name__ == "__main__":
    main()
