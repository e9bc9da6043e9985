"""A token beyond the tokenizer's vocabulary costs a reply nothing but that token."""

from collections.abc import Iterator
from itertools import product
from random import Random
from typing import Any

from stopgap_harness.kit import expect
from stopgap_harness.kit.http.reciter import IDS, Reciter, Said, reciter
from stopgap_harness.served_model.tokenizer import SENTENCEPIECE_DECODER
from stopgap_scenarios.generated._serving import ROUTE, ways

PADDING = 300
_STRIP = {"type": "Strip", "content": " ", "start": 1, "stop": 0}
# mlx-lm picks its detokenizer by these.
DECODERS = {
    "sentencepiece": SENTENCEPIECE_DECODER,
    "sentencepiece, stripping": SENTENCEPIECE_DECODER
    | {"decoders": [*SENTENCEPIECE_DECODER["decoders"], _STRIP]},
    "byte-level": {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False},
    "other": {"type": "Fuse"},
}


def inputs(chance: Random) -> Iterator[dict[str, Any]]:
    for decoder, beyond, place in product(DECODERS, [0, PADDING - 1], [0, 1, 2]):
        for way in ways(chance, ("batched", "seeded")):
            fields = chance.choice([{}, {"max_tokens": 3}, {"logprobs": True, "top_logprobs": 2}])
            yield way | {"decoder": decoder, "beyond": beyond, "place": place, "fields": fields}


def observe(
    path: str, route: str, decoder: str, beyond: int, place: int, fields: dict[str, Any]
) -> None:
    said: list[Said] = [*"ab"[:place], len(IDS) + beyond, *"ab"[place:]]
    text = server_for(path, decoder).say(said, ROUTE[route], **fields).text
    expect("".join(filter("ab".__contains__, text)), "ab", "the text of the other tokens")


def server_for(path: str, decoder: str) -> Reciter:
    config = {"vocab_size": len(IDS) + PADDING}
    return reciter(path, config=config, tokenizer={"decoder": DECODERS[decoder]})
