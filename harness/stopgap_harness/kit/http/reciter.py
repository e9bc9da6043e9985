"""A server whose model says whatever a test tells it to, in the tokens that the test chooses."""

import atexit
import functools
import json
import re
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from stopgap_harness.kit.http.answers import Answer, Json
from stopgap_harness.kit.http.failures import NoReply, Refused, ServerDown
from stopgap_harness.kit.http.in_process import InProcessServer
from stopgap_harness.kit.http.routes import COMPLETION, Route
from stopgap_harness.kit.models import reciting
from stopgap_harness.served_model.folder import write_model
from stopgap_harness.served_model.script import says
from stopgap_harness.served_model.tokenizer import vocabulary

# A token by its text or its id, the next token's distribution, or what the forward pass raises.
Said = str | int | Mapping[Any, float] | Exception

# The ways in which the server generates. A seed or a draft model takes a request out of the batch.
PATHS = ("batched", "seeded", "speculative")
BY_NAME = "by name"  # In the batch, on a server that has no --model: each request names it.
# The tokens of several characters, beside the markers. Every single byte is a token too.
PIECES = [
    *("ab", "aab", "b ", " E", "ND", "END", "aEN", "Db", "a<", "</", "think", "think>", ">a"),
    *("a</think>b", "<th", "ink>a", "tool_call", "_call>", "<tool", "</tool", '>{"', "}<", "to=us"),
    *("<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>", "[ARGS]", '"arguments": '),
    *("<function=", "</function>", "<parameter=", "</parameter>", '"name": '),
    *("<0xC3>", "<0xA9>"),  # To SentencePiece, the two bytes of an accented e.
]
_SCRIPT = says(*PIECES)
IDS = {token.decode(errors="surrogateescape"): id for token, id in vocabulary(_SCRIPT).items()}
# An idle server still polls, so the ones that were used longest ago are closed.
_MOST_RUNNING = 12
_running: dict["Reciter", None] = {}


class Reciter:
    """`files` has keys to change in the model's JSON files, by file name."""

    def __init__(
        self,
        path: str = "batched",
        options: Sequence[str] = (),
        files: Mapping[str, Json] | None = None,
    ) -> None:
        sys.modules["mlx_lm.models.stopgap_reciter"] = reciting
        self._scratch = tempfile.TemporaryDirectory()
        folder = write_model(Path(self._scratch.name), _SCRIPT, model_type="stopgap_reciter")
        for name, changes in (files or {}).items():
            (folder / name).write_text(
                json.dumps(json.loads((folder / name).read_text()) | changes)
            )
        draft = ["--draft-model", str(folder)] if path == "speculative" else []
        self.naming: Json = {"model": str(folder)} if path == BY_NAME else {}
        model = [] if self.naming else ["--model", str(folder)]
        self._options = [*model, "--log-level=ERROR", *draft, *options]
        self._usual = {"max_tokens": 200} | ({"seed": 1} if path == "seeded" else {}) | self.naming
        self._server: InProcessServer | None = None

    @property
    def server(self) -> InProcessServer:
        """Started again if an earlier request has ended it."""
        if self._server is None or not self._server.is_generating:
            self.close()
            self._server = InProcessServer(self._options)
            atexit.register(self._server.close)
        _running[self] = _running.pop(self, None)
        if len(_running) > _MOST_RUNNING:
            next(iter(_running)).close()
        return self._server

    def close(self) -> None:
        _running.pop(self, None)
        if self._server:
            self._server.close(waits=False)
        self._server = None

    @staticmethod
    def prompt(said: Sequence[Said]) -> str:
        """A new prompt, after which the model says this and ends its reply."""
        return reciting.prompt_for(steps_for(said))

    def say(self, said: Sequence[Said], route: Route = COMPLETION, /, **fields: Any) -> Answer:
        return self.complete(self.prompt(said), route, **fields)

    def complete(self, prompt: str, route: Route = COMPLETION, /, **fields: Any) -> Answer:
        server = self.server
        return server.receive(server.send(route.endpoint, self.body(prompt, route, **fields)))

    def body(self, prompt: str, route: Route = COMPLETION, /, **fields: Any) -> Json:
        return self._usual | route.body(prompt) | {"stream": route.stream} | fields

    def together(self, *requests: tuple[Route, Json]) -> list[Answer | Exception]:
        """Let all these bodies wait until the last has come, so that they share a batch."""
        server = self.server
        with reciting.pause:
            first = server.send(COMPLETION.endpoint, self.body(self.prompt("."), seed=1))
            connections = []
            for route, body in requests:
                time.sleep(0.005)
                connections.append(server.send(route.endpoint, body))
            time.sleep(0.01)
        with suppress(NoReply, Refused):  # If it fails, the others must still come to an end.
            server.receive(first)
        answers: list[Answer | Exception] = []
        for connection in connections:
            try:
                answers.append(server.receive(connection))
            except (NoReply, Refused) as failure:
                answers.append(failure)
        return answers

    def check_serving(self) -> None:
        """Raises `ServerDown` if a request has ended generation."""
        server = self._server or self.server
        # With a seed it waits for the batch to empty, so a late death shows too.
        body = self.body(self.prompt("ok"), seed=1, max_tokens=1)
        try:
            answer = server.receive(server.send(COMPLETION.endpoint, body))
        except Refused:
            self.close()
            raise ServerDown("generation has ended for everyone") from None
        if answer.text != "o":
            raise ServerDown(f"a plain request gets the reply {answer.text!r}")


def reciter(path: str = "batched", *options: str, **files: Json) -> Reciter:
    """One for each set of arguments. `config={...}` changes keys of config.json, and so on."""
    return _shared(path, options, json.dumps({f"{name}.json": files[name] for name in files}))


@functools.cache
def _shared(path: str, options: Sequence[str], files: str) -> Reciter:
    return Reciter(path, options, json.loads(files))


def tokens_of(text: str) -> list[str]:
    """Each marker, tag and key of a call as one token, and the rest character by character."""
    whole = (token for token in IDS if re.fullmatch(r'[<\["].{3,}[>\]= ]', token))
    return re.findall("|".join([*map(re.escape, whole), "."]), text, re.DOTALL)


def steps_for(said: Sequence[Said]) -> list[reciting.Step]:
    return [*map(_step, said)]


def _step(said: Said) -> reciting.Step:
    if isinstance(said, Exception):
        return said
    if isinstance(said, Mapping):
        return {_id_of(token): probability for token, probability in said.items()}
    return {_id_of(said): 1.0}


def _id_of(token: str | int) -> int:
    return IDS[token] if isinstance(token, str) else token
