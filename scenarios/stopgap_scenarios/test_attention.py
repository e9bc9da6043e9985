"""Attention over a quantized cache."""

from collections.abc import Callable

import mlx.core as mx
import numpy as np
from mlx_lm.models import base

from stopgap_harness.kit import Record, control, expect, require, scenario, violation

QUERY_HEADS, KEY_HEADS, LENGTH, WIDTH = 4, 2, 6, 64
TOLERANCE = 2e-3


@scenario(
    "quantized-batch-mask",
    faulty_in="<0.32.0",
    links=["https://github.com/ml-explore/mlx-lm/pull/1467"],
)
def test_each_row_gets_its_own_padding_mask(record: Record) -> None:
    """With grouped queries and a padding mask, a batch attends as it does when dequantized."""
    name = "quantized_scaled_dot_product_attention"
    require(hasattr(base, name), "quantized attention", since="0.20.0")
    attend = getattr(base, name)
    control(distance(attend, paddings=[2], masked=False) < TOLERANCE, "with no mask, they agree")

    for paddings in ([2], [0, 3], [0, 3, 1]):
        try:
            found = distance(attend, paddings)
        except ValueError as error:
            if not any(word in str(error) for word in ("broadcast", "reshape")):
                raise
            violation(f"a batch of {len(paddings)} raises ValueError: {error}")
        record(largest_error=round(found, 3))
        what = f"a batch of {len(paddings)}, off by {found:.2g}, agrees with dequantized attention"
        expect(found < TOLERANCE, True, what)


def distance(attend: Callable[..., mx.array], paddings: list[int], masked: bool = True) -> float:
    chance = np.random.default_rng(0)

    def draw(heads: int, length: int) -> mx.array:
        return mx.array(chance.standard_normal((len(paddings), heads, length, WIDTH), np.float32))

    queries = draw(QUERY_HEADS, 1)
    keys, values = (mx.quantize(draw(KEY_HEADS, LENGTH), group_size=64, bits=8) for _ in range(2))
    mask = mx.arange(LENGTH) >= mx.array(paddings).reshape(-1, 1, 1, 1) if masked else None
    plain = [mx.dequantize(*each, group_size=64, bits=8) for each in (keys, values)]
    right = mx.fast.scaled_dot_product_attention(queries, *plain, scale=WIDTH**-0.5, mask=mask)
    # After the reference, because mlx-lm scales the queries in place.
    found = attend(queries, keys, values, scale=WIDTH**-0.5, mask=mask, group_size=64, bits=8)
    return float(mx.abs(found - right).max().item())
