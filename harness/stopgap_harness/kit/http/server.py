"""The `server` fixture: a server on the scripted model, ours or one at a URL."""

import os
import secrets
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from stopgap_harness.kit.checks import NotApplicable, expect, require, violation
from stopgap_harness.kit.http.answers import Answer, Json
from stopgap_harness.kit.http.client import COMPLETION, RESPONSE_ROUTES, ROUTES, Client, Route
from stopgap_harness.kit.http.failures import (
    AnotherModel,
    NoReply,
    NotUnderstood,
    Refused,
    ServerDown,
    TimedOut,
    excerpt,
)
from stopgap_harness.kit.http.process import ServerProcess
from stopgap_harness.served_model.script import Cue
from stopgap_harness.wire.settings import API_KEY, ServerSettings

Value = TypeVar("Value")

# Seconds to wait for a reply. Our own server's death shows in its log, so it can be given longer.
_OWN_PATIENCE = 60
_URL_PATIENCE = 10
# mlx-lm's server listens with a backlog of 5.
_AT_ONCE = 4
# Statuses that mean neither a wrong request nor a dead server.
_TURNED_AWAY = (401, 403, 429)


class Server:
    def __init__(self, settings: ServerSettings, folder: Path | None, options: Sequence[str] = ()):
        """`folder` is the model for our own server, and `options` are its command line's."""
        self._settings, self._folder, self._options = settings, folder, options
        self._process: ServerProcess | None = None
        self._client: Client | None = None
        self._model = settings.served_model or "default_model"
        self._lost: ServerDown | None = None

    @property
    def is_ours(self) -> bool:
        return self._settings.url is None

    @property
    def url(self) -> str:
        return self._process.url if self._process else str(self._settings.url)

    def ask(
        self, cue: str, route: Route = COMPLETION, max_tokens: int = 16, **fields: Any
    ) -> Answer:
        """Send a new prompt that ends in the cue. Greedy unless `temperature` is given."""
        return self.complete(self.prompt(cue), route, max_tokens, **fields)

    def ask_everywhere(
        self, cue: str, routes: Sequence[Route] = ROUTES, **fields: Any
    ) -> dict[str, Answer]:
        return {str(route): self.ask(cue, route, **fields) for route in routes}

    def texts(self, cue: str, routes: Sequence[Route] = ROUTES, **fields: Any) -> dict[str, str]:
        return {name: a.text for name, a in self.ask_everywhere(cue, routes, **fields).items()}

    def complete(
        self, prompt: str, route: Route = COMPLETION, max_tokens: int = 16, **fields: Any
    ) -> Answer:
        with self._diagnosed() as client:
            fields = {"temperature": 0} | fields
            return client.generate(route, self._model, prompt, max_tokens, fields)

    def refusal(self, route: Route, body: Json | bytes) -> Refused | None:
        """Send a request that may be malformed: these bytes, or a good one with these fields."""
        if not isinstance(body, bytes):
            good = {"model": self._model, route.length_field: 4, "stream": route.stream}
            body = good | route.body(self.prompt(Cue.P_OR_Q)) | body
        try:
            with self._diagnosed() as client:
                client.post(route.endpoint, body)
        except Refused as refused:
            if refused.status in _TURNED_AWAY:
                raise
            return refused
        return None

    @staticmethod
    def prompt(cue: str) -> str:
        """Never the same twice, so that no scenario meets another's prompt cache."""
        return f"{secrets.token_hex(4)} {cue}"

    @staticmethod
    def together(calls: Sequence[Callable[[], Value]]) -> list[Value]:
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            return list(pool.map(lambda call: call(), calls))

    def require(self, present: bool, feature: str, *, since: str | None = None) -> None:
        """Leave out a server that lacks a feature. `since` is the mlx-lm that brought it."""
        if self.is_ours and since:
            require(present, feature, since=since)
        elif not present:
            raise NotApplicable(f"the server does not support {feature}")

    def require_responses(self) -> None:
        refused = self.refusal(RESPONSE_ROUTES[0], {})
        self.require(refused is None or refused.status not in (404, 405, 501), "/v1/responses")

    def taking(self, fields: Json, routes: Sequence[Route] = ROUTES) -> list[Route]:
        """The routes that do not refuse these fields. If all do, the scenario does not apply."""
        refusals = {route: self.refusal(route, fields) for route in routes}
        taken = [r for r, each in refusals.items() if each is None or each.status not in (400, 422)]
        self.require(bool(taken), f"{next(iter(fields))}: it refuses the field", since="0.30.7")
        return taken

    @staticmethod
    def expect_all(by_route: Mapping[str, object], expected: object, what: str = "text") -> None:
        """Expect one value on every route, and name the routes that agree in missing it."""
        for observed in by_route.values():
            routes = [route for route, value in by_route.items() if value == observed]
            where = "every route" if len(routes) == len(by_route) else "; ".join(routes)
            expect(observed, expected, f"{what} ({where})")

    @contextmanager
    def must_survive(self, what: str) -> Iterator[None]:
        """For a scenario about a crash: it is the bug if the block leaves the server down."""
        try:
            yield
            self._check_serving()
        except ServerDown as down:
            violation(f"after {what}, {down}")

    def make_ready(self) -> None:
        """Start our server if it is down, and see that the scripted model answers."""
        if self._lost and not self.is_ours:
            raise ServerDown(f"since an earlier request, {self._lost}")
        if self._lost or self._client is None:
            self._connect()
        try:
            answer = self._plain_request()
        except NoReply as failure:
            self._give_up(failure)
        except Refused as refused:
            if refused.status in (401, 403):
                raise Refused(refused.status, f"put the server's key in {API_KEY}") from None
            raise AnotherModel(
                f"a plain request for {self._model!r} got {refused}. If the scripted model has "
                "another name there, give it with --served-model"
            ) from None
        if answer.text != "pppp":
            raise AnotherModel(
                f"the server answered {excerpt(answer.text, 40)!r} where the scripted model says "
                "'pppp': serve the folder that `stopgap model DIR` writes"
            )

    def close(self) -> None:
        if self._process:
            self._process.stop()
        if self._client:
            self._client.close()
        self._process = self._client = self._lost = None

    def _connect(self) -> None:
        self.close()
        if url := self._settings.url:
            self._client = Client(url, os.environ.get(API_KEY), _URL_PATIENCE)
            if not self._settings.served_model:
                # With more to choose from, a guess could make the server load a large model.
                with suppress(NoReply, NotUnderstood, Refused, ValueError):
                    (self._model,) = self._client.models()
        else:
            assert self._folder is not None
            self._process = ServerProcess.start(self._folder, self._settings, self._options)
            self._client = Client(self._process.url, None, _OWN_PATIENCE)

    @contextmanager
    def _diagnosed(self) -> Iterator[Client]:
        """Tell a request that failed from a server that is down."""
        if self._client is None:
            self._connect()
        assert self._client is not None
        try:
            yield self._client
        except (NoReply, Refused) as failure:
            # mlx-lm answers 404 once its generation thread is dead.
            if not isinstance(failure, Refused) or failure.status in (404, 500, 502, 503):
                self._check_serving()
            raise

    def _check_serving(self, patient: bool = True) -> None:
        try:
            self._plain_request()
        except (NoReply, Refused) as failure:
            if isinstance(failure, Refused) and failure.status in _TURNED_AWAY:
                raise
            if self.is_ours or isinstance(failure, TimedOut) or not patient:
                self._give_up(failure)
            time.sleep(1)  # It may still be clearing up after the last request.
            self._check_serving(patient=False)

    def _plain_request(self) -> Answer:
        assert self._client is not None
        prompt = self.prompt(Cue.P_OR_Q)
        return self._client.generate(COMPLETION, self._model, prompt, 4, {"temperature": 0})

    def _give_up(self, failure: Exception) -> NoReturn:
        if self._process is None:
            state = "hung" if isinstance(failure, TimedOut) else "dead or unreachable"
            self._lost = ServerDown(f"the server is {state}: {failure}")
            raise self._lost from None
        self._lost = ServerDown(str(failure))
        self._process.check_alive(wait=5)
        # With no death in its log, this could be a slow machine. That must not pass for the bug.
        raise NoReply(f"the server is hung, or serves nothing: {failure}") from None
