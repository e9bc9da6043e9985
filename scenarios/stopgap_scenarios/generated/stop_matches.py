"""Of the stops that complete first, the longest is reported, on that response alone."""

from collections.abc import Iterator
from functools import partial
from random import Random
from typing import Any

from stopgap_harness.kit import batch_api, expect
from stopgap_harness.kit.processors import Grammar
from stopgap_scenarios.generated._traffic import Row, counter, new_engine


def inputs(chance: Random) -> Iterator[dict[str, Any]]:
    def row() -> Row:
        says = chance.choices([1, 2, 3], k=chance.randint(1, 7))
        ends = [chance.randint(1, len(says)) for _ in range(chance.randint(0, 2))]
        stops = [says[max(0, end - chance.randint(1, 5)) : end] for end in ends]
        # One that ends alike but never comes, and one that would need the prompt's last token.
        others = [[4, 4, 4, says[-1]], [counter().prompt[-1], *says[: min(ends, default=1)]]]
        stops += [stop[1:] for stop in stops if len(stop) > 1 and chance.random() < 0.5]
        stops += [chance.choices([1, 2, 3], k=3), *chance.sample(others, chance.randint(0, 2))]
        return {"says": says, "stops": chance.sample(stops, len(stops))}

    for _ in range(50):
        rows = [row() for _ in range(chance.randint(1, 3))]
        yield {"rows": rows, "shared": chance.random() < 0.3, "apart": chance.choice([0, 2])}


def observe(rows: list[Row], shared: bool, apart: int) -> None:
    """With `shared`, the generator has the first row's stops for all. Rows arrive `apart` steps."""
    batch_api.require_stop_sequences()
    stops = [tuple(map(tuple, rows[0 if shared else at]["stops"])) for at in range(len(rows))]
    engine, replies = new_engine(stops=stops[0] if shared else ()), []
    for row, own in zip(rows, stops, strict=True):
        script = partial(Grammar, *([token] for token in row["says"]))
        options = {"processors": (script,), "stops": () if shared else own}
        replies += engine.submit(counter().request(len(row["says"]), **options))
        engine.step(apart)
    engine.finish()
    for row, own, reply in zip(rows, stops, replies, strict=True):
        right = _matches(row["says"], own)
        found = [getattr(each, "match_sequence", "no such field") for each in reply.responses]
        expect(found, right, "match_sequence of each response")
        if hasattr(batch_api.generate, "StopSequences"):
            matcher = batch_api.generate.StopSequences(own).matcher()
            for token, match in zip(row["says"], right, strict=False):
                matcher.advance(token)
                expect(getattr(matcher, "matched", "no such field"), match, "Matcher.matched")


def _matches(says: list[int], stops: tuple[tuple[int, ...], ...]) -> list[Any]:
    matches: list[Any] = []
    while len(matches) < len(says) and not any(matches):
        said = tuple(says[: len(matches) + 1])
        matches.append(max((s for s in stops if said[-len(s) :] == s), key=len, default=None))
    return matches
