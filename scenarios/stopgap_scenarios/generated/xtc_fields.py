"""The XTC fields at, beside and beyond their limits, with XTC on and off."""

from collections.abc import Iterator
from itertools import product
from random import Random
from typing import Any

from stopgap_scenarios.generated._serving import as_json, try_fields, ways

HIGHEST = {"xtc_probability": 1.0, "xtc_threshold": 0.5}
NO_NUMBERS: list[Any] = [
    None,
    "0.1",
    [],
    {},
    True,
    *map(as_json, map(float, ["nan", "inf", "-inf"])),
]


def inputs(chance: Random) -> Iterator[dict[str, Any]]:
    for (field, highest), temperature in product(HIGHEST.items(), [0, 1]):
        others = {"xtc_probability": 1.0, "xtc_threshold": 0.1, "temperature": temperature}
        del others[field]
        right: list[Any] = [0, 0.0, 1e-9, highest, *[1] * (highest == 1)]
        beyond = [-1e-9, -1, highest + 1e-9, 2, 1e300, *[0.75, 1.0, 1] * (highest < 1)]
        for way in ways(chance, ("batched", "seeded")):
            for value in right:
                # At a threshold of 0, XTC would remove the one token that the model means.
                idle = {"xtc_probability": 0.0} if (field, value) == ("xtc_threshold", 0) else {}
                yield way | {"fields": {field: value} | others | idle, "must_be": "served"}
            for value in [*beyond, *NO_NUMBERS]:
                yield way | {"fields": {field: value} | others}
    for value, way in product([0.75, -1.0], ways(chance)):
        yield way | {"fields": {"xtc_threshold": value}}


observe = try_fields
