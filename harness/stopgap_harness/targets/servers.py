"""A server that the user has started, named by its URL."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import urlsplit

from stopgap_harness.errors import UsageError
from stopgap_harness.records.runs import Result
from stopgap_harness.records.targets import Target
from stopgap_harness.targets import locks
from stopgap_harness.targets.environments import Locked, Testable, folder_for
from stopgap_harness.wire.settings import API_KEY, ServerSettings


@dataclass(frozen=True)
class RemoteServer(Locked, Testable):
    """Its workers need only the HTTP client."""

    url: str
    served_model: str | None = None

    @property
    def id(self) -> str:
        return self.url

    @property
    def folder(self) -> Path:
        return folder_for("client", self.lock())

    def lock(self) -> str:
        return locks.CLIENT_LOCK.read_text()

    def code(self) -> Path:
        raise UsageError("a server at a URL has no source to read")

    def variables(self) -> dict[str, str]:
        return ServerSettings(self.url, self.served_model).to_environment() | {API_KEY: api_key()}

    def describe(self, device: str) -> Target:
        return Target(self.url, None, "unknown", "unknown", gates_on=(), kind="server")


def is_url(name: str) -> bool:
    return name.strip().lower().startswith(("http://", "https://"))


def parse_url(name: str) -> str:
    """The server's root. No message repeats the URL, which could hold a secret."""
    try:
        parts = urlsplit(name.strip())
        _ = parts.port
    except ValueError:
        raise UsageError("a server's URL has a wrong host or port") from None
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise UsageError(f"a server's URL takes no credentials or query: put a key in {API_KEY}")
    if not parts.hostname:
        raise UsageError("a server's URL needs a host, as in http://127.0.0.1:8000")
    path = parts.path.rstrip("/").removesuffix("/v1")
    return f"{parts.scheme}://{parts.netloc}{path}"


def api_key() -> str:
    key = os.environ.get(API_KEY, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise UsageError(f"{API_KEY} holds a character that an HTTP header cannot")
    return key


def without_api_key(result: Result) -> Result:
    """A server may repeat the key in an error."""
    if not (key := api_key()):
        return result
    detail, log = (text.replace(key, "[key]") for text in (result.detail, result.log))
    return replace(result, detail=detail, log=log)
