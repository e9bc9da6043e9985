"""A fused model keeps what its adapter has learned."""

import mlx.core as mx
from mlx import nn
from mlx_lm.tuner.lora import LoRALinear

from stopgap_harness.kit import control, expect, scenario

WIDTH, RANK = 128, 4


@scenario(
    "fuse-small-update",
    faulty_in=">=0.30.7",
    links=[
        "https://github.com/ml-explore/mlx-lm/issues/1172",
        "https://github.com/ml-explore/mlx-lm/issues/1564",
    ],
)
def test_a_small_update_survives() -> None:
    """Fusing a LoRA whose update is far below one step of a 4-bit layer leaves most of it."""
    control(share_left(steps=3) > 0.9, "an update of several steps is left")
    share = share_left(steps=0.02)
    expect(share > 0.5, True, f"most of the update is left, where {share:.0%} is")


def share_left(steps: float) -> float:
    """`steps` is the size of a typical weight's update, in steps of the quantized layer."""
    base = nn.QuantizedLinear.from_linear(nn.Linear(WIDTH, WIDTH, bias=False), 64, 4)
    lora = LoRALinear.from_base(base, r=RANK, scale=1.0)
    lora.lora_a = mx.random.normal((WIDTH, RANK)) / RANK**0.5
    lora.lora_b = mx.random.normal((RANK, WIDTH)) * steps * mx.abs(base.scales).mean()
    wanted, found = (layer(mx.eye(WIDTH)) - base(mx.eye(WIDTH)) for layer in (lora, lora.fuse()))
    return float(((found * wanted).sum() / (wanted * wanted).sum()).item())
