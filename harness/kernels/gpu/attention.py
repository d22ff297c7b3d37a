"""Attention's operations on a GPU: which launches a pass takes, and with which tiles."""

from typing import Any, NamedTuple

import torch
import triton
from torch import Tensor

from harness.kernels.attention import Heads, KeysAndValues, Rotation, Sight
from harness.kernels.gpu.attention_kernel import attention_kernel, rotation_kernel
from harness.kernels.gpu.launch import early_start, has_ample_shared_memory

_WIDEST_HEAD = 128
_LONG = 128  # beyond this length, keys are normed and rotated once, in a launch of their own, and read back
_TILE_BYTES = 16_384  # of keys; shared memory holds several such tiles
_ANGLES_AT_ONCE = 256


class Tiles(NamedTuple):
    queries: int
    slots: int  # of the cache
    stages: int


def tiles_for(rows: int, length: int, cached: int, head_bytes: int) -> Tiles:
    """A rule on the shape that is served, and on nothing else. `rows` counts every head of every row."""
    most = min(_TILE_BYTES // triton.next_power_of_2(head_bytes), 128)
    queries = min(max(triton.next_power_of_2(length), 16), most, 64)
    slots = max(triton.next_power_of_2(cached), 16)
    if not has_ample_shared_memory():
        return Tiles(min(queries, 32), min(slots, most, 64), stages=1)
    if slots <= most:
        return Tiles(queries, slots, stages=1)
    # With rows enough to fill the device, smaller tiles let more programs share each processor.
    return Tiles(queries, most if rows < 64 else min(most, 64), stages=4 if length <= _LONG else 2)


def rotation_at(positions: Tensor, frequencies: Tensor, amplitude: float, dtype: torch.dtype) -> Rotation:
    cos, sin = (frequencies.new_empty(*positions.shape, 1, len(frequencies), dtype=dtype) for _ in range(2))
    rotation_kernel[(triton.cdiv(cos.numel(), _ANGLES_AT_ONCE),)](
        positions.contiguous(), frequencies, cos, sin, cos.numel(), amplitude,
        len(frequencies), _ANGLES_AT_ONCE, **early_start(),
    )  # fmt: skip
    return cos, sin


def attend(projected: Tensor, heads: Heads, sight: Sight, stored: KeysAndValues | None) -> Tensor | None:
    batch, length, _ = projected.shape
    mask = None if sight.causal else sight.mask
    by_head = mask is not None and mask.ndim > 2 and mask.shape[-3] > 1
    if by_head or not _covers(projected, heads, sight):
        return NotImplemented
    if stored is None and length > _LONG:
        stored = _empty_slots(projected, heads, batch, length)
    seen = length if mask is None else mask.shape[-1]
    varying: dict[str, Any] = {"prompt_length": sight.prompt_length, "prompt_lengths_at": sight.lengths, "seen": seen}
    if mask is not None:
        mask = mask.contiguous().expand(batch, 1, length, seen)
        varying |= {
            "mask_at": mask,
            "mask_row_stride": mask.stride(0),
            "MASK_BY_QUERY": length > 1 and mask.stride(2) > 0,
        }
    if isinstance(sight.offset, Tensor):
        varying |= {"offsets_at": sight.offset, "offset_stride": sight.offset.expand(batch, 1).stride(0)}
    else:
        varying["offset"] = sight.offset
    sees_earlier = stored is not None and (seen > length or isinstance(sight.offset, Tensor) or sight.offset > 0)
    return _attend(projected, heads, sight, stored, (batch, length), length, sees_earlier, varying)


def attend_in_prompt(projected: Tensor, heads: Heads, sight: Sight, room: int) -> tuple[Tensor | None, KeysAndValues]:
    if not _covers(projected, heads, sight):
        return NotImplemented
    packing = sight.packing
    batch, length = (projected if packing is None else packing.mask).shape[:2]
    stored = _empty_slots(projected, heads, batch, length + room)
    varying = {
        "seen": length,
        "lengths_at": sight.lengths if packing or not sight.causal else None,
        "sources_at": None if packing is None else packing.sources,
    }
    return _attend(projected, heads, sight, stored, (batch, length), length + room, False, varying), stored


def _covers(projected: Tensor, heads: Heads, sight: Sight) -> bool:
    each_has_a_position = sight.rotation is None or sight.rotation[0].shape[-3] == projected.shape[1]
    return each_has_a_position and heads.width % 2 == 0 and heads.width <= _WIDEST_HEAD


def _empty_slots(like: Tensor, heads: Heads, batch: int, slots: int) -> KeysAndValues:
    size = batch, heads.keys, slots, heads.width
    return like.new_empty(size), like.new_empty(size)


_DEFAULTS = {
    **dict.fromkeys(["mask_at", "offsets_at", "prompt_lengths_at", "lengths_at", "sources_at"]),
    **dict.fromkeys(["prompt_length", "offset", "offset_stride", "mask_row_stride"], 0),
    "MASK_BY_QUERY": False,
}


def _attend(
    projected: Tensor,
    heads: Heads,
    sight: Sight,
    stored: KeysAndValues | None,
    size: tuple[int, int],
    written: int,
    sees_earlier: bool,
    varying: dict[str, Any],
) -> Tensor | None:
    """The first `written` slots of the pass are filled: with its keys and values, and beyond them with zeros."""
    (batch, length), query_width = size, projected.shape[2] - 2 * heads.keys * heads.width
    mixed = projected.new_empty(*projected.shape[:2], query_width) if query_width else None
    cos, sin = sight.rotation or (None, None)
    keys, values = stored or (None, None)

    def launch(mixed: Tensor | None, writes: bool, reads_own_back: bool) -> None:
        count = heads.keys if mixed is None else heads.queries
        reads_slots = sees_earlier or reads_own_back
        cached = max(sight.prompt_length, varying["seen"] if reads_slots else 0)
        tiles = tiles_for(batch * count, length, cached, heads.width * projected.element_size())
        query_tiles = triton.cdiv(written if writes else length, tiles.queries)
        attention_kernel[(query_tiles * count * batch,)](
            projected.contiguous(), mixed, keys, values, heads.query_scale, heads.key_scale, cos, sin,
            **_DEFAULTS | varying,
            length=length, written=written, slots=0 if keys is None else keys.shape[2], query_tiles=query_tiles,
            rotation_row_stride=length if cos is not None and cos.ndim == 4 and len(cos) > 1 else 0, eps=heads.norm_eps,
            HEADS=count, KEY_HEADS=heads.keys, HEAD=heads.width, QUERY_WIDTH=query_width,
            HALF=max(triton.next_power_of_2(heads.width // 2), 16),
            QUERIES=tiles.queries, SLOTS=tiles.slots, SEVERAL_TILES=length > tiles.queries,
            CAUSAL=sight.causal, WRITES=writes,
            READS_PROMPT=sight.prompt_length > 0, READS_SLOTS=reads_slots, READS_OWN_BACK=reads_own_back,
            num_stages=tiles.stages, **early_start(),
        )  # fmt: skip

    if mixed is not None and length > _LONG:
        launch(None, writes=True, reads_own_back=False)
        launch(mixed, writes=False, reads_own_back=True)
    else:
        launch(mixed, writes=stored is not None, reads_own_back=False)
    return mixed
