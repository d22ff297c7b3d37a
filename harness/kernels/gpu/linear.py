"""Linear maps on few rows, where cuBLAS takes longer to start than to finish."""

import math
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from harness.kernels.gpu.launch import (
    Pointer,
    Value,
    early_start,
    fetch_early,
    has_ample_shared_memory,
    wait_for_inputs,
)


class Tiles(NamedTuple):
    rows: int
    columns: int
    depth: int
    stages: int
    splits: int = 1  # programs that share one sum


# By the most rows: tiles for a map that widens, one that keeps the width, and one that narrows. `None` is cuBLAS.
_TILES: dict[int, tuple[Tiles | None, ...]] = {
    16: (Tiles(16, 32, 256, 4), Tiles(16, 16, 128, 7, 2), Tiles(16, 32, 128, 7, 4)),
    32: (Tiles(32, 32, 128, 7), Tiles(16, 32, 128, 7, 2), Tiles(32, 32, 128, 7, 4)),
    64: (Tiles(64, 32, 128, 7), Tiles(32, 32, 128, 7, 2), Tiles(64, 32, 128, 4, 4)),
    128: (Tiles(64, 64, 128, 5), Tiles(64, 32, 128, 4, 2), Tiles(64, 64, 128, 5, 4)),
    256: (None, Tiles(64, 32, 128, 5), Tiles(64, 64, 64, 4, 4)),
}
_MOST_WEIGHTS = 2**22  # a larger map is bound by memory, which cuBLAS keeps as busy


def tiles_for(rows: int, columns: int, depth: int) -> Tiles | None:
    """A rule on the shape that is served, and on nothing else."""
    choices = next((own for most, own in _TILES.items() if rows <= most), None)
    if choices is None or not has_ample_shared_memory() or columns * depth > _MOST_WEIGHTS:
        return None
    return choices[0 if columns > depth else 1 if columns == depth else 2]


def thin_linear(
    x: Tensor, weight: Tensor, bias: Tensor | None, gelu: str = "", may_split: bool = False
) -> Tensor | None:
    """[splits, ..., columns], whose sum over the splits is the result, or `None` if cuBLAS would be quicker."""
    (columns, depth), rows = weight.shape, x.numel() // x.shape[-1]
    tiles = tiles_for(rows, columns, depth)
    if tiles is None or columns % tiles.columns or depth % tiles.depth or not weight.is_contiguous():
        return None
    tiles = tiles._replace(splits=math.gcd(tiles.splits, depth // tiles.depth) if may_split else 1)
    result = x.new_empty(tiles.splits, *x.shape[:-1], columns, dtype=x.dtype if tiles.splits == 1 else torch.float32)
    _thin_linear[(columns // tiles.columns, triton.cdiv(rows, tiles.rows), tiles.splits)](
        x.contiguous(), weight, bias, result, rows, columns, depth, depth // tiles.splits,
        tiles.rows, tiles.columns, tiles.depth, gelu,
        num_stages=tiles.stages * 2 // x.element_size(), **early_start(),
    )  # fmt: skip
    return result


@triton.jit(do_not_specialize=["row_count"])
def _thin_linear(
    x_at: Pointer, weight_at: Pointer, bias_at: Pointer, result_at: Pointer, row_count: Value, column_count: Value,
    depth: Value, own_depth: Value,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr, DEPTH: tl.constexpr, GELU: tl.constexpr, EARLY: tl.constexpr,
) -> None:  # fmt: skip
    first, split = tl.program_id(0) * COLUMNS, tl.program_id(2)
    if EARLY:  # noqa: SIM102 (this is decided when compiling)
        if tl.program_id(1) == 0:  # no kernel writes the weights, so they need not wait
            fetch_early(weight_at + first * depth + split * COLUMNS * own_depth, COLUMNS * own_depth)
    wait_for_inputs(EARLY)
    rows, columns = tl.program_id(1) * ROWS + tl.arange(0, ROWS), first + tl.arange(0, COLUMNS)
    inner, there = split * own_depth + tl.arange(0, DEPTH), (rows < row_count)[:, None]
    bias = tl.zeros([COLUMNS], tl.float32)
    if bias_at is not None:
        bias = tl.load(bias_at + columns, split == 0, 0).to(tl.float32)
    total = tl.zeros([ROWS, COLUMNS], tl.float32)
    for done in range(0, own_depth, DEPTH):
        x = tl.load(x_at + rows[:, None] * depth + done + inner[None, :], there, 0)
        weight = tl.load(weight_at + columns[None, :] * depth + done + inner[:, None])
        total = tl.dot(x, weight, total, input_precision="ieee")
    total += bias[None, :]
    if GELU == "tanh":
        total *= tl.sigmoid(1.5957691216057308 * (total + 0.044715 * total * total * total))
    elif GELU == "none":
        total *= 0.5 + 0.5 * tl.erf(total * 0.7071067811865476)
    tl.store(result_at + (split * row_count + rows[:, None]) * column_count + columns[None, :], total, there)
