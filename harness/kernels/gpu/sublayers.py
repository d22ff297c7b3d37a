"""A residual, its gate, a norm and its modulation in one kernel, and GELU inside the product before it."""

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor, nn

from harness.kernels.gpu.launch import Pointer, Value, early_start, wait_for_inputs
from harness.kernels.gpu.linear import thin_linear
from harness.kernels.sublayers import Norm

_WIDEST = 16_384  # a row must fit one program's registers
_LEAST_PER_PROGRAM, _PER_WARP = 512, 256  # numbers
_GATED_AT_ONCE = 1024


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    thin = thin_linear(x, weight, bias)
    return F.linear(x, weight, bias) if thin is None else thin[0]


def linear_gelu(x: Tensor, layer: nn.Linear, gelu: nn.GELU) -> Tensor:
    """cuBLAS has only the tanh form. It is within 5e-4 of the exact one, so it stands in for that in bfloat16 alone."""
    form = "tanh" if x.dtype == torch.bfloat16 else gelu.approximate
    if (thin := thin_linear(x, layer.weight, layer.bias, form)) is not None:
        return thin[0]
    if layer.bias is None or not x.is_cuda or form != "tanh":
        return NotImplemented
    return torch._addmm_activation(layer.bias, x.flatten(0, 1), layer.weight.T, use_gelu=True).unflatten(0, x.shape[:2])


def linear_swiglu(x: Tensor, layer: nn.Linear) -> Tensor:
    both, width = linear(x, layer.weight, layer.bias), layer.out_features // 2
    gated = both.new_empty(*both.shape[:-1], width)
    _swiglu[(gated.numel() // width, triton.cdiv(width, _GATED_AT_ONCE))](
        both, gated, width, _GATED_AT_ONCE, **early_start()
    )
    return gated


def modulated_norm(x: Tensor, norm: Norm, controls: tuple[Tensor, ...]) -> Tensor:
    return NotImplemented if x.shape[2] > _WIDEST else _launch(x, None, norm, controls)[1]


def add_and_norm(
    x: Tensor, inner: Tensor, layer: nn.Linear, dropout: nn.Dropout, norm: Norm, controls: tuple[Tensor, ...]
) -> tuple[Tensor, Tensor]:
    if x.shape[2] > _WIDEST or (dropout.training and dropout.p):
        return NotImplemented
    thin = thin_linear(inner, layer.weight, layer.bias, may_split=True)
    return _launch(x, layer(inner)[None] if thin is None else thin, norm, controls)


def _launch(x: Tensor, updates: Tensor | None, norm: Norm, controls: tuple[Tensor, ...]) -> tuple[Tensor, Tensor]:
    """`updates` [splits, batch, length, width] add up to the update."""
    length, width = x.shape[1:]
    x, block = x.contiguous(), triton.next_power_of_2(width)
    summed, normed = x if updates is None else torch.empty_like(x), torch.empty_like(x)
    gate, shift, scale = (None, None, None, *controls)[-3:]
    count, at_once = x.numel() // width, max(_LEAST_PER_PROGRAM // block, 1)
    _add_and_norm[(triton.cdiv(count, at_once),)](
        x, updates, summed, normed, norm.weight, getattr(norm, "bias", None),
        gate, shift, scale, count, length, norm.eps, CENTRES=isinstance(norm, nn.LayerNorm),
        CONTROL_STRIDE=0 if shift is None or len(shift) == 1 else shift.stride(0),
        SPLITS=0 if updates is None else len(updates), WIDTH=width, BLOCK=block, AT_ONCE=at_once,
        num_warps=min(at_once * block // _PER_WARP, 16), **early_start(),
    )  # fmt: skip
    return summed, normed


@triton.jit(do_not_specialize=["count", "length"])
def _add_and_norm(
    x_at: Pointer, update_at: Pointer, summed_at: Pointer, normed_at: Pointer, weight_at: Pointer, bias_at: Pointer,
    gate_at: Pointer, shift_at: Pointer, scale_at: Pointer, count: Value, length: Value, eps: Value,
    CENTRES: tl.constexpr, CONTROL_STRIDE: tl.constexpr, SPLITS: tl.constexpr, WIDTH: tl.constexpr,
    BLOCK: tl.constexpr, AT_ONCE: tl.constexpr, EARLY: tl.constexpr,
) -> None:  # fmt: skip
    wait_for_inputs(EARLY)
    positions, columns = tl.program_id(0) * AT_ONCE + tl.arange(0, AT_ONCE)[:, None], tl.arange(0, BLOCK)[None, :]
    inside = (positions < count) & (columns < WIDTH)
    own = positions.to(tl.int64) * WIDTH + columns
    control = (positions // length).to(tl.int64) * CONTROL_STRIDE + columns
    # All loads come before the sums, so that they are in flight together.
    x = tl.load(x_at + own, inside, 0).to(tl.float32)
    factor = tl.load(weight_at + columns, columns < WIDTH, 0).to(tl.float32)
    addend = tl.zeros_like(factor)
    if bias_at is not None:
        addend = tl.load(bias_at + columns, columns < WIDTH, 0).to(tl.float32)
    if shift_at is not None:
        scale = 1 + tl.load(scale_at + control, inside, 0).to(tl.float32)
        factor, addend = factor * scale, addend * scale + tl.load(shift_at + control, inside, 0).to(tl.float32)
    if update_at is not None:
        update = tl.zeros_like(x)
        for split in tl.static_range(SPLITS):
            update += tl.load(update_at + split * count * WIDTH + own, inside, 0).to(tl.float32)
        if gate_at is not None:
            update *= tl.load(gate_at + control, inside, 0).to(tl.float32)
        x += update
        tl.store(summed_at + own, x, inside)
    if CENTRES:
        x = tl.where(inside, x - tl.sum(x, 1)[:, None] / WIDTH, 0)
    inverse = tl.rsqrt(tl.sum(x * x, 1)[:, None] / WIDTH + eps)
    tl.store(normed_at + own, x * inverse * factor + addend, inside)


@triton.jit
def _swiglu(both_at: Pointer, gated_at: Pointer, WIDTH: tl.constexpr, BLOCK: tl.constexpr, EARLY: tl.constexpr) -> None:
    wait_for_inputs(EARLY)
    position, columns = tl.program_id(0).to(tl.int64), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    gate = tl.load(both_at + 2 * position * WIDTH + columns, columns < WIDTH, 0).to(tl.float32)
    value = tl.load(both_at + (2 * position + 1) * WIDTH + columns, columns < WIDTH, 0).to(tl.float32)
    tl.store(gated_at + position * WIDTH + columns, gate * tl.sigmoid(gate) * value, columns < WIDTH)
