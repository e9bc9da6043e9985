"""How a scripted model tells its tokens apart, in as few dimensions as will do."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import TypeVar

Token = TypeVar("Token")

UNLISTED = (0,)
UNLISTED_LOGIT = -40.0


def codes_for(script: Mapping[Token, Mapping[Token, float]]) -> dict[Token, tuple[int, ...]]:
    """The dimensions that each token's embedding sets. Unlisted tokens share dimension 0.

    A token that is the only way to its sure successor gets a row and a column of a grid, and the
    head asks for both. That keeps a long script's model narrow, and so fast.
    """
    ways_to = Counter(token for following in script.values() for token in following)
    links = [last for last, to in script.items() if [ways_to[token] for token in to] == [1]]
    side = math.isqrt(len(links)) + 1
    grid = {last: (1 + n // side, 1 + side + n % side) for n, last in enumerate(links)}
    others = [last for last in script if last not in grid]
    return {**grid, **{last: (1 + 2 * side + n,) for n, last in enumerate(others)}}


def width_of(codes: Mapping[Token, tuple[int, ...]]) -> int:
    return 1 + max(dimension for code in codes.values() for dimension in code)
