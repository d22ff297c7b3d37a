"""The one transformer. Its options cover our own models, the released NCM and DiT networks, and GPT-2."""

from typing import Literal, NamedTuple, Self

import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator
from torch import Tensor, nn

from harness.nn.attention import as_bias, attend, attend_by_row, pays_to_go_by_row
from harness.nn.cache import Cache, first_room
from harness.nn.marks import GENERATOR, compiled, network
from harness.nn.packing import Packing
from harness.schema import Schema

Rotation = tuple[Tensor, Tensor]
KeysAndValues = tuple[Tensor, Tensor]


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


class _Attending(NamedTuple):
    """What every block of one pass shares."""

    rotation: Rotation | None
    bias: Tensor | None
    causal: bool
    slots: Tensor | None = None  # where this pass's keys go in the cache: [length], or [batch, length]
    window: int = 0  # how many slots it reads
    packing: Packing | None = None  # set where the block's input is packed


def _rotate(x: Tensor, rotation: Rotation) -> Tensor:
    cos, sin = rotation
    first, second = x.chunk(2, dim=-1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], dim=-1).to(x.dtype)


def _with_room(keys: Tensor, values: Tensor, room: int) -> KeysAndValues:
    return F.pad(keys, (0, 0, 0, room)).contiguous(), F.pad(values, (0, 0, 0, room)).contiguous()


def _write(stored: Tensor, slots: Tensor, new: Tensor) -> Tensor:
    if slots.ndim == 1:
        return stored.index_copy_(2, slots, new)
    return stored.scatter_(2, slots[:, None, :, None].expand_as(new), new)


def _modulation(shape: TransformerShape, biases: list[float]) -> nn.Linear | None:
    """Starts as the identity: no shift, no scale, gates open."""
    if not shape.condition_width:
        return None
    layer = nn.Linear(shape.condition_width, len(biases) * shape.width)
    nn.init.zeros_(layer.weight)
    layer.bias = nn.Parameter(torch.tensor(biases).repeat_interleave(shape.width))
    return layer


class Block(nn.Module):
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
        self.modulation = _modulation(shape, [0.0, 0.0, 1.0] * 2)

    @compiled
    def forward(
        self, x: Tensor, attending: _Attending, condition: Tensor | None, stored: KeysAndValues | None = None
    ) -> Tensor:
        """The new `x` [batch, length, width]."""
        return self._update(x, attending, condition, stored)[0]

    @compiled
    def read(
        self, x: Tensor, attending: _Attending, condition: Tensor | None, room: int
    ) -> tuple[Tensor, KeysAndValues]:
        """A prompt's new `x`, and its keys and values with `room` slots after them."""
        x, keys, values = self._update(x, attending, condition, None)
        return x, _with_room(keys, values, room)

    @compiled
    def read_last(self, x: Tensor, attending: _Attending, condition: Tensor | None, room: int) -> KeysAndValues:
        """All that later positions need from the last block's pass over a prompt."""
        return _with_room(*self._keys_and_values(x, attending, condition), room)

    @compiled
    def store(self, x: Tensor, attending: _Attending, condition: Tensor | None, stored: KeysAndValues) -> None:
        """The same for positions after the prompt."""
        assert attending.slots is not None
        for own, new in zip(stored, self._keys_and_values(x, attending, condition), strict=True):
            _write(own, attending.slots, new)

    def _keys_and_values(self, x: Tensor, attending: _Attending, condition: Tensor | None) -> KeysAndValues:
        width = self.qkv.in_features
        normed = _modulate(self.attention_norm(x), self._controls(condition)[0])
        bias = None if self.qkv.bias is None else self.qkv.bias[width:]
        keys, values = F.linear(normed, self.qkv.weight[width:], bias).chunk(2, dim=-1)
        return self._heads(keys, attending, self.key_norm), self._heads(values, attending)

    def _update(
        self, x: Tensor, attending: _Attending, condition: Tensor | None, stored: KeysAndValues | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        for_attention, for_mlp = self._controls(condition)
        queries, keys, values = self.qkv(_modulate(self.attention_norm(x), for_attention)).chunk(3, dim=-1)
        queries, keys = self._heads(queries, attending, self.query_norm), self._heads(keys, attending, self.key_norm)
        values = self._heads(values, attending)
        if stored is not None and attending.slots is not None:
            keys = _write(stored[0], attending.slots, keys)[:, :, : attending.window]
            values = _write(stored[1], attending.slots, values)[:, :, : attending.window]
        if attending.packing and pays_to_go_by_row(keys):
            mixed = attend_by_row(queries, keys, values, attending.packing.lengths, x.shape[1], attending.causal)
        else:
            mixed = attend(queries, keys, values, attending.bias, attending.causal).transpose(1, 2)
            mixed = attending.packing.pack(mixed) if attending.packing else mixed
        x = self._add(x, self.attention_out(mixed.flatten(2)), for_attention)
        hidden = self.gelu(self.mlp_in(_modulate(self.mlp_norm(x), for_mlp)))
        return self._add(x, self.mlp_out(hidden), for_mlp), keys, values

    def _heads(self, x: Tensor, attending: _Attending, norm: nn.Module | None = None) -> Tensor:
        """[batch, heads, length, head width]. Queries and keys, which come with their `norm`, are rotated too."""
        x = x.unflatten(-1, (self.heads, -1))
        if isinstance(norm, nn.RMSNorm):  # under autocast the weight is wider than x, and on a GPU the result too
            x = F.rms_norm(x, norm.normalized_shape, norm.weight.to(x.dtype), norm.eps).to(x.dtype)
        if norm is not None and attending.rotation is not None:
            x = _rotate(x, attending.rotation)
        return (attending.packing.unpack(x) if attending.packing else x).transpose(1, 2)

    def _controls(self, condition: Tensor | None) -> tuple[tuple[Tensor, ...], tuple[Tensor, ...]]:
        """Shift, scale and gate for each of the two sublayers."""
        if self.modulation is None:
            return (), ()
        controls = self.modulation(condition)[:, None].chunk(6, dim=-1)
        return controls[:3], controls[3:]

    def _add(self, x: Tensor, update: Tensor, controls: tuple[Tensor, ...]) -> Tensor:
        update = self.dropout(update)
        return torch.addcmul(x, update, controls[2]) if controls else x + update


def _modulate(x: Tensor, controls: tuple[Tensor, ...]) -> Tensor:
    return torch.addcmul(controls[0], x, 1 + controls[1]) if controls else x


class Transformer(nn.Module):
    """Blocks and a final norm. Embeddings and heads belong to the methods."""

    frequencies: Tensor | None

    def __init__(self, shape: TransformerShape) -> None:
        super().__init__()
        self.shape = shape
        self.blocks = nn.ModuleList(Block(shape) for _ in range(shape.depth))
        self.final_norm = nn.LayerNorm(shape.width, shape.norm_eps, bias=shape.final_norm_bias)
        self.final_modulation = _modulation(shape, [0.0, 0.0])
        half = shape.width // shape.heads // 2
        frequencies = shape.rope_base ** (-torch.arange(half) / half) if shape.rope_base else None
        self.register_buffer("frequencies", frequencies, persistent=False)

    @network(GENERATOR, in_parts=True)  # unless it is called by a network in another role
    def forward(
        self,
        x: Tensor,
        positions: Tensor | None = None,
        cache: Cache | None = None,
        mask: Tensor | None = None,
        causal: bool = False,
        offset: Tensor | int = 0,
        condition: Tensor | None = None,
    ) -> Tensor:
        """Hidden states for `x` [batch, length, width], which sees the cached prompt and, by default, all of itself.

        `positions` [length] or [batch, length] default to 0, 1, 2 and so on. The keys of `x` are stored `offset` slots
        after the prompt, which may differ by row [batch, 1]. `mask` [..., length, seen] says which of the first `seen`
        such slots each position sees.
        """
        attending = self._attending(x, positions, cache, mask, causal, offset)
        for index, block in enumerate(self.blocks):
            stored = None if cache is None else (cache.keys[index], cache.values[index])
            x = block(x, attending, condition, stored)
        return self._finish(x, condition)

    def store(
        self,
        x: Tensor,
        positions: Tensor,
        cache: Cache,
        mask: Tensor,
        offset: Tensor | int = 0,
        condition: Tensor | None = None,
        as_memory: bool = False,
    ) -> None:
        """Like a call, for its keys and values alone. With `as_memory`, every block takes them from `x` as it is."""
        attending = self._attending(x, positions, cache, mask, False, offset)
        for block, *stored in zip(self.blocks, cache.keys, cache.values, strict=True):
            assert isinstance(block, Block)
            if as_memory or block is self.blocks[-1]:
                block.store(x, attending, condition, (stored[0], stored[1]))
            else:
                x = block(x, attending, condition, (stored[0], stored[1]))

    def read_prompt(
        self,
        x: Tensor,
        mask: Tensor | None,
        room: int,
        causal: bool = False,
        condition: Tensor | None = None,
        with_hidden: bool = False,
        filled: int | None = None,
        as_memory: bool = False,
    ) -> tuple[Cache, Tensor | None]:
        """Cache a prompt `x` [batch, length, width], which sees only itself, and leave `room` slots after it.

        `mask` [batch, length] is false at the padding on its right. Hidden states are computed only on request.
        Given `filled`, a bound on the true entries of `mask`, only attention runs on padding. `condition` has one row.
        """
        visible = None if mask is None else mask[:, None, None]
        cache, room = (
            Cache([], [], x.shape[1], None if visible is None else visible.clone()),
            first_room(x, x.shape[1], room),
        )
        packing = positions = None
        if mask is not None and filled is not None:
            packing = Packing.of(mask, filled)
            x, positions = packing.pack(x), packing.columns
        bias = None if causal else as_bias(visible, x.dtype)
        attending = _Attending(self._rotation(x, positions), bias, causal, packing=packing)
        for block in self.blocks:
            assert isinstance(block, Block)
            if not as_memory and (with_hidden or block is not self.blocks[-1]):
                x, (keys, values) = block.read(x, attending, condition, room)
            else:
                keys, values = block.read_last(x, attending, condition, room)
            cache.keys.append(keys)
            cache.values.append(values)
        if not with_hidden:
            return cache, None
        hidden = self._finish(x, condition)
        return cache, packing.unpack(hidden) if packing else hidden

    def empty_cache(self, batch: int, room: int) -> Cache:
        """A cache with no prompt in it."""
        like: Tensor = self.final_norm.weight
        if not like.is_meta and torch.is_autocast_enabled(like.device.type):
            like = like.to(torch.get_autocast_dtype(like.device.type))
        size = batch, self.shape.heads, first_room(like, 0, room), self.shape.width // self.shape.heads
        keys, values = ([like.new_zeros(size) for _ in self.blocks] for _ in range(2))
        return Cache(keys, values, 0, None)

    def _attending(
        self,
        x: Tensor,
        positions: Tensor | None,
        cache: Cache | None,
        mask: Tensor | None,
        causal: bool,
        offset: Tensor | int,
    ) -> _Attending:
        rotation = self._rotation(x, positions)
        if cache is None:
            return _Attending(rotation, as_bias(mask, x.dtype), causal)
        slots = torch.arange(x.shape[1], device=x.device) + cache.prompt_length + offset
        mask, window = _cached_mask(x, cache, mask, causal)
        return _Attending(rotation, as_bias(mask, x.dtype), False, slots, window)

    def _rotation(self, x: Tensor, positions: Tensor | None) -> Rotation | None:
        if self.frequencies is None:
            return None
        if positions is None:
            positions = torch.arange(x.shape[1], device=x.device)
        angles = positions[..., None, None] * self.frequencies
        return angles.cos().to(x.dtype), angles.sin().to(x.dtype)

    def _finish(self, x: Tensor, condition: Tensor | None) -> Tensor:
        if self.final_modulation is None:
            return self.final_norm(x)
        return _modulate(self.final_norm(x), self.final_modulation(condition)[:, None].chunk(2, dim=-1))


def _cached_mask(x: Tensor, cache: Cache, mask: Tensor | None, causal: bool) -> tuple[Tensor | None, int]:
    """What `x` sees of the slots that its pass reads, unless that is all of them, and how many those are."""
    length = x.shape[1]
    if causal:
        mask = torch.ones(length, length, dtype=torch.bool, device=x.device).tril()
    needed = cache.prompt_length + (length if mask is None else mask.shape[-1])
    window = cache.window(needed)
    if mask is None and cache.visible is None and window == needed:
        return None, window
    seen = (
        x.new_ones(1, needed, dtype=torch.bool) if mask is None else F.pad(mask, (cache.prompt_length, 0), value=True)
    )
    if cache.visible is not None:
        seen = seen & F.pad(cache.visible, (0, needed - cache.prompt_length), value=True)
    return F.pad(seen, (0, window - needed)), window


def table(rows: int, width: int) -> nn.Embedding:
    """An embedding whose rows start near unit length."""
    return nn.Embedding.from_pretrained(torch.randn(rows, width) * width**-0.5, freeze=False)
