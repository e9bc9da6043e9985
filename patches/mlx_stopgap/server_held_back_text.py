"""Deliver the text that is still held back when the model ends its reply.

The server holds back text that might begin a stop string or a marker. If the end-of-sequence
token comes next, it throws that text away.
"""

import json

from packaging.specifiers import SpecifierSet

from ._core.edits import Edits
from ._core.patch import Patch
from ._shared.markers import Walker, searches_text, transitions_of
from ._shared.replies import Reply, Responses, first_part, rewrite_replies
from ._shared.server import SERVER


def install(edits: Edits) -> None:
    rewrite_replies(edits, _flush_before_the_end)


def _flush_before_the_end(reply: Reply, responses: Responses) -> Responses:
    texts: list[str] = []
    for response in responses:
        is_end = response.finish_reason == "stop" and reply.ends_sequence(response)
        if is_end and _would_lose_text(reply, texts, response.text):
            reply.note_change(PATCH, "the end of a reply was delivered")
            if hasattr(reply.context, "stop_token_sequences"):
                reply.context.stop_token_sequences = []  # Up to 0.31.1, this frees the held text.
            yield from reply.text_first(response, flush=True)
        else:
            texts.append(response.text)
            yield response


def _would_lose_text(reply: Reply, texts: list[str], last: str) -> bool:
    transitions = transitions_of(reply.tokenizer, reply.arguments.stop_words)
    walker = Walker(transitions, first_part(reply.tokenized, reply.tokenizer))
    for text in texts:
        while text:
            _, _, text = walker.step(text)
    if not searches_text():  # Only a stream is held back then, and only for a stop.
        return bool(last or (walker.held and reply.handler.stream and reply.arguments.stop_words))
    # A call with half its closing marker can be parsed only without that.
    return bool(last or walker.held) and walker.part != "tool"


def probe() -> bool:
    from ._probes.server import Server, on_a_server, two_ways
    from ._probes.vocabulary import CALL_END, CALL_START, END, OPENS_REASONING

    endings = [
        ("j", "k<!", "k<"),
        ("j", "<!", "k<"),
        ("j", None, "k<"),
        ("j", END, "k<"),
        ("n", "h!", "<th"),
        ("1", "\n!", "\n"),
        ("a", "NDx!", "c ENDx"),
    ]

    def loses_an_ending(server: Server) -> bool:
        for turn, (cue, stop, text) in enumerate(endings):
            if any(server.ask(cue, stop=stop, **way).text != text for way in two_ways(turn)):
                return True
        return server.ask(OPENS_REASONING, chat=True).reasoning != "r</"

    def loses_it_after_a_call(server: Server) -> bool:
        server.recite("a", "<tool_call>", CALL_START, CALL_END, "</tool_call>", "k", "<")
        return server.ask("a", chat=True, tools=[{"function": {"name": "f"}}]).text != "k<"

    return on_a_server(loses_an_ending) or on_a_server(
        loses_it_after_a_call, tool_parser=lambda text, _: json.loads(text)
    )


PATCH = Patch(
    id="server-held-back-text",
    kind="protocol",
    needed_by="any mlx_lm.server",
    symptom="A reply that ends like the start of a stop string or a marker loses that ending.",
    affects=SpecifierSet(">=0.30.7,!=0.31.2,!=0.31.3"),
    upstream_status="unreported",
    upstream_links=("https://github.com/ml-explore/mlx-lm/pull/1501",),
    scenarios=("server-held-back-text",),
    install=install,
    probe=probe,
    waits_for=SERVER,
)
