"""A residual, its gate, a norm and its modulation in one kernel, and GELU inside the product before it."""

import torch
import triton
import triton.language as tl
from torch import Tensor, nn

from harness.kernels.gpu.launch import early_start, wait_for_inputs

_WIDEST = 16_384  # a row must fit one program's registers
_PER_WARP = 256


def add_and_norm(
    x: Tensor, update: Tensor | None, norm: nn.LayerNorm, controls: tuple[Tensor, ...]
) -> tuple[Tensor, Tensor]:
    length, width = x.shape[1:]
    if width > _WIDEST:
        return NotImplemented
    x, block = x.contiguous(), triton.next_power_of_2(width)
    summed, normed = x if update is None else torch.empty_like(x), torch.empty_like(x)
    gate, shift, scale = (None, None, None, *controls)[-3:]
    _add_and_norm[(x.numel() // width,)](
        x, None if update is None else update.contiguous(), summed, normed, norm.weight, norm.bias,
        gate, shift, scale, length, norm.eps,
        CONTROL_STRIDE=0 if shift is None or len(shift) == 1 else shift.stride(0),
        WIDTH=width, BLOCK=block, num_warps=min(max(block // _PER_WARP, 1), 16), **early_start(),
    )  # fmt: skip
    return summed, normed


def linear_gelu(x: Tensor, linear: nn.Linear, gelu: nn.GELU) -> Tensor:
    """cuBLAS has only the tanh form. It is within 5e-4 of the exact one, which is less than bfloat16's rounding."""
    if linear.bias is None or not x.is_cuda or (gelu.approximate == "none" and x.dtype != torch.bfloat16):
        return NotImplemented
    wide = torch._addmm_activation(linear.bias, x.flatten(0, 1), linear.weight.T, use_gelu=True)
    return wide.unflatten(0, x.shape[:2])


@triton.jit(do_not_specialize=["length"])
def _add_and_norm(
    x_at, update_at, summed_at, normed_at, weight_at, bias_at, gate_at, shift_at, scale_at, length, eps,
    CONTROL_STRIDE: tl.constexpr, WIDTH: tl.constexpr, BLOCK: tl.constexpr, EARLY: tl.constexpr,
):  # fmt: skip
    """One position."""
    wait_for_inputs(EARLY)
    columns = tl.arange(0, BLOCK)
    inside = columns < WIDTH
    own = tl.program_id(0).to(tl.int64) * WIDTH + columns
    control = tl.program_id(0) // length * CONTROL_STRIDE + columns
    # All loads come before the sums, so that they are in flight together.
    x = tl.load(x_at + own, inside, 0).to(tl.float32)
    factor = tl.load(weight_at + columns, inside, 0).to(tl.float32)
    addend = tl.zeros_like(factor)
    if bias_at is not None:
        addend = tl.load(bias_at + columns, inside, 0).to(tl.float32)
    if shift_at is not None:
        scale = 1 + tl.load(scale_at + control, inside, 0).to(tl.float32)
        factor *= scale
        addend = addend * scale + tl.load(shift_at + control, inside, 0).to(tl.float32)
    if update_at is not None:
        update = tl.load(update_at + own, inside, 0).to(tl.float32)
        if gate_at is not None:
            update *= tl.load(gate_at + control, inside, 0).to(tl.float32)
        x += update
        tl.store(summed_at + own, x, inside)
    centred = tl.where(inside, x - tl.sum(x) / WIDTH, 0)
    tl.store(normed_at + own, centred * tl.rsqrt(tl.sum(centred * centred) / WIDTH + eps) * factor + addend, inside)
