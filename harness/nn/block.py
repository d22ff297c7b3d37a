"""One block of the transformer."""

import torch
from torch import Tensor, nn

from harness.kernels.attention import Heads, KeysAndValues, Sight, attend, attend_in_prompt
from harness.kernels.operation import operation
from harness.kernels.sublayers import Norm, add_and_norm, linear, linear_gelu, linear_swiglu
from harness.nn.marks import fused
from harness.nn.shape import TransformerShape

# None at all, or the gate, shift and scale that follow attention and then the MLP: [batch or 1, 1, width] each.
Controls = tuple[Tensor, ...]


def norm_layer(shape: TransformerShape, bias: bool) -> Norm:
    if shape.norm == "rms":
        return nn.RMSNorm(shape.width, shape.norm_eps)
    return nn.LayerNorm(shape.width, shape.norm_eps, bias=bias)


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
        width, self.heads, self.head_width = shape.width, shape.heads, shape.width_of_a_head
        self.key_heads, self.norm_eps = shape.key_heads or shape.heads, shape.norm_eps
        qkv_bias, mlp_width = (
            shape.attention_bias if shape.qkv_bias is None else shape.qkv_bias,
            shape.mlp_width or 4 * width,
        )
        self.attention_norm = norm_layer(shape, shape.norm_bias)
        self.qkv = nn.Linear(width, (self.heads + 2 * self.key_heads) * self.head_width, bias=qkv_bias)
        self.query_norm, self.key_norm = (
            nn.RMSNorm(self.head_width, shape.norm_eps) if shape.qk_norm else nn.Identity() for _ in range(2)
        )
        self.attention_out = nn.Linear(self.heads * self.head_width, width, bias=shape.attention_bias)
        self.mlp_norm = norm_layer(shape, shape.norm_bias)
        self.gelu = nn.GELU("none" if shape.gelu == "exact" else "tanh") if shape.mlp == "gelu" else None
        self.mlp_in = nn.Linear(width, mlp_width * (1 if self.gelu else 2), bias=shape.mlp_bias)  # SwiGLU's gate first
        self.mlp_out = nn.Linear(mlp_width, width, bias=shape.mlp_bias)
        self.dropout = nn.Dropout(shape.dropout)
        self.modulation = modulation_layer(shape, [0.0, 0.0, 1.0] * 2)

    @fused
    def forward(
        self,
        x: Tensor,
        normed: Tensor,
        sight: Sight,
        following: Norm,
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
        self, x: Tensor, normed: Tensor, sight: Sight, following: Norm, controls: Controls, room: int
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
        first = self.heads * self.head_width
        return linear(normed, self.qkv.weight[first:], None if self.qkv.bias is None else self.qkv.bias[first:])

    def _heads(self) -> Heads:
        query, key = self.query_norm, self.key_norm
        query_scale = query.weight if isinstance(query, nn.RMSNorm) else None
        key_scale = key.weight if isinstance(key, nn.RMSNorm) else None
        return Heads(self.heads, self.key_heads, self.head_width, query_scale, key_scale, self.norm_eps)


@operation(compiles=False, in_training=True)
def _after_attention(
    x: Tensor, mixed: Tensor | None, block: Block, following: Norm, controls: Controls
) -> tuple[Tensor, Tensor]:
    assert mixed is not None
    x, normed = add_and_norm(x, mixed, block.attention_out, block.dropout, block.mlp_norm, controls[:3])
    wide = linear_swiglu(normed, block.mlp_in) if block.gelu is None else linear_gelu(normed, block.mlp_in, block.gelu)
    return add_and_norm(x, wide, block.mlp_out, block.dropout, following, controls[3:])
