"""The work between a block's matrix products, other than attention."""

import torch
from torch import Tensor, nn

from harness.kernels.operation import operation


@operation("sublayers")
def add_and_norm(
    x: Tensor, update: Tensor | None, norm: nn.LayerNorm, controls: tuple[Tensor, ...]
) -> tuple[Tensor, Tensor]:
    """One sublayer's end and the next one's start: `x` [batch, length, width] with its `update`, and that normed.

    `controls`, if any, are [batch or 1, 1, width] each: the update's gate, if there is one, then a shift and a scale.
    """
    if update is not None:
        x = torch.addcmul(x, update, controls[0]) if controls else x + update
    return x, torch.addcmul(controls[-2], norm(x), 1 + controls[-1]) if controls else norm(x)


@operation("sublayers", compiles=False)
def linear_gelu(x: Tensor, linear: nn.Linear, gelu: nn.GELU) -> Tensor:
    return gelu(linear(x))
