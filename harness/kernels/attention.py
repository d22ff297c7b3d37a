"""From a block's projections to its mixed values: head norms, rotary positions, the cache and attention itself."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from harness.kernels.operation import operation
from harness.kernels.packing import Packing
from harness.kernels.products import as_bias, mix_by_row, mix_values, pays_to_go_by_row

Rotation = tuple[Tensor, Tensor]  # cosines and sines, [..., length, 1, head width / 2]
KeysAndValues = tuple[Tensor, Tensor]  # [batch, heads, slots, head width]


class Heads(NamedTuple):
    queries: int
    keys: int  # and values. Each serves an equal group of the query heads.
    width: int  # of one
    query_scale: Tensor | None  # the weights of the RMS norms, if there are any
    key_scale: Tensor | None
    norm_eps: float


class Sight(NamedTuple):
    """What the positions of one pass see. All its blocks share it."""

    rotation: Rotation | None
    causal: bool = False
    mask: Tensor | None = None  # [..., length, seen]: of the first slots after the prompt, or of the pass itself
    offset: Tensor | int = 0  # slots between the prompt and this pass's keys, perhaps by row [batch, 1]
    prompt_length: int = 0  # the slots that a cached prompt fills
    visible: Tensor | None = None  # [batch, 1, 1, prompt length], false at the prompt's padding
    lengths: Tensor | None = None  # [batch], the prompt's without padding
    window: int = 0  # how many slots of a cache the pass reads
    packing: Packing | None = None  # set where a prompt is packed
    spelled: tuple[Tensor | None, Tensor | None] | None = None  # see `spelled_out`


def spelled_out(sight: Sight, x: Tensor) -> tuple[Tensor | None, Tensor | None]:
    """What the plain definitions need and the kernel does not: the bias of the scores, and the slots of `x`'s keys."""
    if not sight.window:
        return as_bias(sight.mask, x.dtype), None
    slots = torch.arange(x.shape[1], device=x.device) + sight.prompt_length + sight.offset
    return as_bias(_seen_in_window(sight, x), x.dtype), slots


@operation("attention", compiles=False)
def rotation_at(positions: Tensor, frequencies: Tensor, amplitude: float, dtype: torch.dtype) -> Rotation:
    angles = positions[..., None, None] * frequencies
    return (amplitude * angles.cos()).to(dtype), (amplitude * angles.sin()).to(dtype)


@operation("attention")
def attend(projected: Tensor, heads: Heads, sight: Sight, stored: KeysAndValues | None) -> Tensor | None:
    """The mixed values [batch, length, width] for `projected` [batch, length, more]: queries, keys and values.

    The keys and values are written to `stored`. Where there are no queries, that is all.
    """
    queries, keys, values = _split(projected, heads, sight.rotation)
    keys, values = keys.transpose(1, 2), values.transpose(1, 2)
    bias, slots = sight.spelled or spelled_out(sight, projected)
    if stored is not None and slots is not None:
        keys = _write(stored[0], slots, keys)[:, :, : sight.window]
        values = _write(stored[1], slots, values)[:, :, : sight.window]
    if queries is None:
        return None
    causal = sight.causal and stored is None
    return mix_values(queries.transpose(1, 2), keys, values, bias, causal).transpose(1, 2).flatten(2)


@operation("attention")
def attend_in_prompt(projected: Tensor, heads: Heads, sight: Sight, room: int) -> tuple[Tensor | None, KeysAndValues]:
    """The same for a prompt, which sees only itself. It returns its keys and values, with `room` slots after them."""
    packing = sight.packing
    queries, keys, values = _split(projected, heads, sight.rotation)
    keys, values = _by_head(keys, packing), _by_head(values, packing)
    stored = F.pad(keys, (0, 0, 0, room)).contiguous(), F.pad(values, (0, 0, 0, room)).contiguous()
    if queries is None:
        return None, stored
    queries = _by_head(queries, packing)
    if packing and pays_to_go_by_row(keys):
        return mix_by_row(queries, keys, values, sight.lengths, projected.shape[1], sight.causal).flatten(2), stored
    bias, _ = sight.spelled or spelled_out(sight, projected)
    mixed = mix_values(queries, keys, values, bias, sight.causal).transpose(1, 2)
    return (packing.pack(mixed) if packing else mixed).flatten(2), stored


def _split(projected: Tensor, heads: Heads, rotation: Rotation | None) -> tuple[Tensor | None, Tensor, Tensor]:
    """Queries, if there are any, keys and values: [batch, length, heads, head width] each."""
    by_head = projected.unflatten(-1, (-1, heads.width))
    queries, keys, values = by_head.split([by_head.shape[2] - 2 * heads.keys, heads.keys, heads.keys], dim=2)
    if not queries.shape[2]:
        return None, _positioned(keys, heads.key_scale, heads.norm_eps, rotation), values
    return *_both_positioned(queries, keys, heads, rotation), values


@operation(compiles=False, in_training=True)
def _both_positioned(queries: Tensor, keys: Tensor, heads: Heads, rotation: Rotation | None) -> tuple[Tensor, Tensor]:
    return (
        _positioned(queries, heads.query_scale, heads.norm_eps, rotation),
        _positioned(keys, heads.key_scale, heads.norm_eps, rotation),
    )


def _positioned(x: Tensor, scale: Tensor | None, eps: float, rotation: Rotation | None) -> Tensor:
    if scale is not None:  # under autocast the weight is wider than x, and on a GPU the result too
        x = F.rms_norm(x, scale.shape, scale.to(x.dtype), eps).to(x.dtype)
    if rotation is None:
        return x
    cos, sin = rotation
    first, second = x.chunk(2, dim=-1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], dim=-1).to(x.dtype)


def _by_head(x: Tensor, packing: Packing | None) -> Tensor:
    return (packing.unpack(x) if packing else x).transpose(1, 2)


def _write(stored: Tensor, slots: Tensor, new: Tensor) -> Tensor:
    if slots.ndim == 1:
        return stored.index_copy_(2, slots, new)
    return stored.scatter_(2, slots[:, None, :, None].expand_as(new), new)


def _seen_in_window(sight: Sight, x: Tensor) -> Tensor | None:
    """What `x` sees of the slots that its pass reads, unless that is all of them."""
    length, mask, before = x.shape[1], sight.mask, sight.prompt_length
    if sight.causal:
        mask = torch.ones(length, length, dtype=torch.bool, device=x.device).tril()
    needed = before + (length if mask is None else mask.shape[-1])
    if mask is None and sight.visible is None and sight.window == needed:
        return None
    seen = x.new_ones(1, needed, dtype=torch.bool) if mask is None else F.pad(mask, (before, 0), value=True)
    if sight.visible is not None:
        seen = seen & F.pad(sight.visible, (0, needed - before), value=True)
    return F.pad(seen, (0, sight.window - needed))
