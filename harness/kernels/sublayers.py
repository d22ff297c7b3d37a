"""A block's linear maps, with the work around them that is not attention."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from harness.kernels.operation import operation

Norm = nn.LayerNorm | nn.RMSNorm


@operation("sublayers", compiles=False)
def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return F.linear(x, weight, bias)


@operation("sublayers", compiles=False)
def linear_gelu(x: Tensor, layer: nn.Linear, gelu: nn.GELU) -> Tensor:
    return gelu(layer(x))


@operation("sublayers")
def linear_swiglu(x: Tensor, layer: nn.Linear) -> Tensor:
    gate, value = layer(x).chunk(2, dim=-1)
    return F.silu(gate) * value


@operation("sublayers", compiles=False)
def modulated_norm(x: Tensor, norm: Norm, controls: tuple[Tensor, ...]) -> Tensor:
    """`x` is [batch, length, width]. `controls`, if any, are a shift and a scale [batch or 1, 1, width]."""
    return torch.addcmul(controls[0], norm(x), 1 + controls[1]) if controls else norm(x)


@operation("sublayers")
def add_and_norm(
    x: Tensor, inner: Tensor, layer: nn.Linear, dropout: nn.Dropout, norm: Norm, controls: tuple[Tensor, ...]
) -> tuple[Tensor, Tensor]:
    """One sublayer's end and the next one's start: `x` plus the `layer`'s output for `inner`, and that normed.

    `controls`, if any, are that output's gate, and then the norm's.
    """
    update = dropout(layer(inner))
    x = torch.addcmul(x, update, controls[0]) if controls else x + update
    return x, modulated_norm(x, norm, controls[1:])
