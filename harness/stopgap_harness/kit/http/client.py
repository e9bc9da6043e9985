"""Sends one request and reads its reply. Well-formed ones go through the `openai` client."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import openai

from stopgap_harness.kit.http import answers
from stopgap_harness.kit.http.answers import Answer, Json
from stopgap_harness.kit.http.failures import (
    CutShort,
    Dropped,
    NotUnderstood,
    Refused,
    TimedOut,
    excerpt,
)
from stopgap_harness.kit.http.routes import (
    CHAT,
    CHAT_ROUTES,
    COMPLETION,
    RESPONSE_ROUTES,
    ROUTES,
    Route,
)

if TYPE_CHECKING or int(openai.__version__.partition(".")[0]) >= 3:
    import httpx2
else:  # A project may pin an openai from before it moved to that.
    import httpx as httpx2

__all__ = ["CHAT", "CHAT_ROUTES", "COMPLETION", "RESPONSE_ROUTES", "ROUTES", "Client", "Route"]


class Client:
    def __init__(self, url: str, api_key: str | None, patience: float) -> None:
        """`patience` is how many seconds of silence a short request may take."""
        self._base, self._patience = f"{url}/v1/", patience
        self._authorization = {"Authorization": f"Bearer {api_key}"} if api_key else {}
        # A server that needs no key may refuse the made-up one that the library insists on.
        self._key: Json = {"Authorization": openai.Omit(), **self._authorization}
        # No proxy and no redirect: the key goes to the address that was named, and nowhere else.
        self._http = httpx2.Client(
            trust_env=False,
            verify=url.startswith("https:"),
            # A connection that the server has closed in the meantime would look like its death.
            limits=httpx2.Limits(max_keepalive_connections=0),
        )
        self._openai = openai.OpenAI(
            base_url=self._base, api_key=api_key or "none", max_retries=0, http_client=self._http
        )

    def close(self) -> None:
        self._http.close()

    def generate(
        self, route: Route, model: str, prompt: str, max_tokens: int, fields: Json
    ) -> Answer:
        options: Json = {"model": model, "stream": route.stream, route.length_field: max_tokens}
        options |= route.body(prompt) | {
            "extra_body": fields,
            "timeout": self._patience + max_tokens / 20,
            "extra_headers": self._key,
        }
        with _plain_failures(midway=route.stream):
            if route.endpoint == "responses":
                reply = self._openai.responses.create(**options)
                if route.stream:
                    return answers.read_response_events(map(_as_json, reply))
                return answers.read_response(_as_json(reply))
            api: Any = self._openai.chat if route in CHAT_ROUTES else self._openai
            reply = api.completions.create(**options)
            return answers.read_completion(map(_as_json, reply if route.stream else [reply]))

    def post(self, endpoint: str, body: Json | bytes) -> None:
        """Send anything at all, and raise unless it is served."""
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        headers = {"Content-Type": "application/json", **self._authorization}
        with _plain_failures():
            reply = self._http.post(
                self._base + endpoint, content=content, headers=headers, timeout=self._patience
            )
        if not reply.is_success:
            raise Refused(reply.status_code, reply.text)
        if not reply.content:
            raise CutShort("the reply is empty")

    def leave_early(self, endpoint: str, body: Json) -> None:
        """Hang up once a stream has begun."""
        options: Json = {"json": body | {"stream": True}, "timeout": self._patience}
        with (
            _plain_failures(),
            self._http.stream("POST", self._base + endpoint, **options) as reply,
        ):
            next((line for line in reply.iter_lines() if line.startswith("data:")), None)

    def models(self) -> list[str]:
        with _plain_failures():
            listing = self._openai.models.with_raw_response.list(
                timeout=self._patience, extra_headers=self._key
            )
            return [model["id"] for model in json.loads(listing.text)["data"]]


def _as_json(packet: Any) -> Json:
    if not isinstance(packet, openai.BaseModel):
        raise NotUnderstood(f"the reply is not a JSON object: {excerpt(str(packet), 80)!r}")
    return dict(packet.to_dict(warnings=False))


@contextmanager
def _plain_failures(midway: bool = False) -> Iterator[None]:
    try:
        yield
    except openai.APIStatusError as error:
        raise Refused(error.status_code, error.response.text) from None
    except (openai.APITimeoutError, httpx2.TimeoutException):
        raise TimedOut("the server did not answer in time") from None
    except (openai.APIConnectionError, httpx2.TransportError) as error:
        cause = error.__cause__ or error
        if midway and "body" in str(cause):
            raise CutShort(f"the stream was cut short: {cause}") from None
        raise Dropped(f"no connection, or it was dropped: {cause}") from None
    except openai.APIError as error:
        raise CutShort(f"the stream was cut short by an error: {error.message}") from None
    except json.JSONDecodeError as error:
        raise NotUnderstood(f"the reply is not JSON: {excerpt(error.doc, 80)!r}") from None
    except (AttributeError, KeyError, TypeError) as error:
        raise NotUnderstood(f"the reply is not of the API's form: {error!r}") from error
