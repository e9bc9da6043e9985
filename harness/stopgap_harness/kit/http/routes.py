"""The endpoints that a request can go to, whole or streamed."""

from typing import NamedTuple

from stopgap_harness.kit.http.answers import Json


class Route(NamedTuple):
    endpoint: str
    stream: bool = False

    def __str__(self) -> str:
        return f"{self.endpoint}, streamed" if self.stream else self.endpoint

    @property
    def length_field(self) -> str:
        return "max_output_tokens" if self.endpoint == "responses" else "max_tokens"

    def body(self, prompt: str) -> Json:
        """The prompt, in the field that this endpoint takes it in."""
        if self.endpoint == "chat/completions":
            return {"messages": [{"role": "user", "content": prompt}]}
        return {"input" if self.endpoint == "responses" else "prompt": prompt}


COMPLETION, CHAT = Route("completions"), Route("chat/completions")
CHAT_ROUTES = (CHAT, Route("chat/completions", stream=True))
ROUTES = (COMPLETION, Route("completions", stream=True), *CHAT_ROUTES)
RESPONSE_ROUTES = (Route("responses"), Route("responses", stream=True))
