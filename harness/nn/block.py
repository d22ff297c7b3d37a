"""A transformer's shape, and one of its blocks."""

from typing import Literal, Self

import torch
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator
from torch import Tensor, nn

from harness.kernels.attention import Heads, KeysAndValues, Sight, attend, attend_in_prompt
from harness.kernels.operation import operation
from harness.kernels.sublayers import add_and_norm, linear, linear_gelu
from harness.nn.marks import fused
from harness.schema import Schema

# None at all, or the gate, shift and scale that follow attention and then the MLP: [batch or 1, 1, width] each.
Controls = tuple[Tensor, ...]


class TransformerShape(Schema):
    depth: PositiveInt = 12
    width: PositiveInt = 768
    heads: PositiveInt = 12
    dropout: float = Field(0.0, ge=0, lt=1)
    rope_base: PositiveFloat | None = 10_000.0
    qk_norm: bool = True
    gelu: Literal["exact", "tanh"] = "exact"
    norm_eps: PositiveFloat = 1e-6
    attention_bias: bool = True
    mlp_bias: bool = True
    norm_bias: bool = True
    final_norm_bias: bool = True
    condition_width: NonNegativeInt = 0  # of the vector that shifts, scales and gates each sublayer; 0 for none

    @model_validator(mode="after")
    def _heads_fit(self) -> Self:
        if self.width % (self.heads * (2 if self.rope_base else 1)):
            raise ValueError(f"width {self.width} does not split into {self.heads} heads of even width")
        return self


def modulation_layer(shape: TransformerShape, biases: list[float]) -> nn.Linear | None:
    """Starts as the identity: no shift, no scale, gates open."""
    if not shape.condition_width:
        return None
    layer = nn.Linear(shape.condition_width, len(biases) * shape.width)
    nn.init.zeros_(layer.weight)
    layer.bias = nn.Parameter(torch.tensor(biases).repeat_interleave(shape.width))
    return layer


class Block(nn.Module):
    """It is given its input both as it is and normed, and ends with the `following` norm, which fuses with its sum."""

    def __init__(self, shape: TransformerShape) -> None:
        super().__init__()
        width, self.heads = shape.width, shape.heads
        self.attention_norm = nn.LayerNorm(width, shape.norm_eps, bias=shape.norm_bias)
        self.qkv = nn.Linear(width, 3 * width, bias=shape.attention_bias)
        self.query_norm, self.key_norm = (
            nn.RMSNorm(width // shape.heads, shape.norm_eps) if shape.qk_norm else nn.Identity() for _ in range(2)
        )
        self.attention_out = nn.Linear(width, width, bias=shape.attention_bias)
        self.mlp_norm = nn.LayerNorm(width, shape.norm_eps, bias=shape.norm_bias)
        self.mlp_in = nn.Linear(width, 4 * width, bias=shape.mlp_bias)
        self.gelu = nn.GELU("none" if shape.gelu == "exact" else "tanh")
        self.mlp_out = nn.Linear(4 * width, width, bias=shape.mlp_bias)
        self.dropout = nn.Dropout(shape.dropout)
        self.modulation = modulation_layer(shape, [0.0, 0.0, 1.0] * 2)

    @fused
    def forward(
        self,
        x: Tensor,
        normed: Tensor,
        sight: Sight,
        following: nn.LayerNorm,
        controls: Controls,
        stored: KeysAndValues | None,
    ) -> tuple[Tensor, Tensor]:
        """The new `x` and `normed` [batch, length, width]."""
        return _after_attention(
            x, attend(self._projected(normed), self._heads(), sight, stored), self, following, controls
        )

    @fused
    def store(self, normed: Tensor, sight: Sight, stored: KeysAndValues) -> None:
        """All that later positions need from a last block: its keys and values."""
        attend(self._without_queries(normed), self._heads(), sight, stored)

    @fused
    def read(
        self, x: Tensor, normed: Tensor, sight: Sight, following: nn.LayerNorm, controls: Controls, room: int
    ) -> tuple[tuple[Tensor, Tensor], KeysAndValues]:
        """Like a call, for a prompt. It also gives the keys and values, with `room` slots after them."""
        mixed, stored = attend_in_prompt(self._projected(normed), self._heads(), sight, room)
        return _after_attention(x, mixed, self, following, controls), stored

    @fused
    def read_last(self, normed: Tensor, sight: Sight, room: int) -> KeysAndValues:
        return attend_in_prompt(self._without_queries(normed), self._heads(), sight, room)[1]

    def _projected(self, normed: Tensor) -> Tensor:
        return linear(normed, self.qkv.weight, self.qkv.bias)

    def _without_queries(self, normed: Tensor) -> Tensor:
        width = self.qkv.in_features
        return linear(normed, self.qkv.weight[width:], None if self.qkv.bias is None else self.qkv.bias[width:])

    def _heads(self) -> Heads:
        query, key, width = self.query_norm, self.key_norm, self.qkv.in_features // self.heads
        if isinstance(query, nn.RMSNorm) and isinstance(key, nn.RMSNorm):
            return Heads(self.heads, width, query.weight, key.weight, self.mlp_norm.eps)
        return Heads(self.heads, width, None, None, 0.0)


@operation(compiles=False, in_training=True)
def _after_attention(
    x: Tensor, mixed: Tensor | None, block: Block, following: nn.LayerNorm, controls: Controls
) -> tuple[Tensor, Tensor]:
    assert mixed is not None
    x, normed = add_and_norm(x, mixed, block.attention_out, block.dropout, block.mlp_norm, controls[:3])
    wide = linear_gelu(normed, block.mlp_in, block.gelu)
    return add_and_norm(x, wide, block.mlp_out, block.dropout, following, controls[3:])
