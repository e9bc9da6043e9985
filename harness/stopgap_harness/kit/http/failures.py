"""The ways in which a request can go unanswered. None is a violation unless a scenario says so."""

import os

from stopgap_harness.wire.settings import API_KEY


def excerpt(text: str, length: int) -> str:
    """The start of what a server sent. The API key is hidden first: cutting could split it."""
    if key := os.environ.get(API_KEY):
        text = text.replace(key, "[key]")
    return " ".join(text.split())[:length]


class ServerDown(Exception):
    """The server is dead or hung: it no longer serves a plain request."""


class NoReply(Exception):
    """This request got no whole reply."""


class Dropped(NoReply):
    """The connection was closed or refused."""


class TimedOut(NoReply):
    pass


class CutShort(NoReply):
    """A stream ended before its last chunk."""


class NotUnderstood(Exception):
    """The reply is not the JSON that the API defines."""


class Refused(Exception):
    def __init__(self, status: int, text: str) -> None:
        super().__init__(f"HTTP {status}: {excerpt(text, 300)}")
        self.status, self.text = status, text


class AnotherModel(Exception):
    pass
