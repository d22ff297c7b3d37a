"""The one transformer. Its options cover our own models, the released NCM and DiT, GPT-2, Llama and Qwen."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from harness.kernels.attention import Rotation, Sight, rotation_at, spelled_out
from harness.kernels.operation import kernels_in_use
from harness.kernels.packing import Packing
from harness.kernels.sublayers import Norm, modulated_norm
from harness.nn.block import Block, Controls, modulation_layer, norm_layer
from harness.nn.cache import Cache, first_room
from harness.nn.marks import GENERATOR, constant, in_parts, network
from harness.nn.shape import TransformerShape


class _Layer(NamedTuple):
    """A block, with what one pass hands it."""

    block: Block
    before: Controls  # the shift and scale of its first norm
    following: Norm
    controls: Controls

    def normed(self, x: Tensor) -> Tensor:
        return modulated_norm(x, self.block.attention_norm, self.before)


class Transformer(nn.Module):
    """Blocks and a final norm. Embeddings and heads belong to the methods."""

    frequencies: Tensor | None

    def __init__(self, shape: TransformerShape) -> None:
        super().__init__()
        self.shape = shape
        self.blocks = nn.ModuleList(Block(shape) for _ in range(shape.depth))
        self.final_norm = norm_layer(shape, shape.final_norm_bias)
        self.final_modulation = modulation_layer(shape, [0.0, 0.0])
        half = shape.width_of_a_head // 2
        frequencies = shape.rope_base ** (-torch.arange(half) / half) if shape.rope_base else None
        if shape.rope_frequencies:
            frequencies = torch.tensor(shape.rope_frequencies)
        self.register_buffer("frequencies", frequencies, persistent=False)
        self._without_condition = list(self._each_layer(()))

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
        sight, layers = self._sight(x, positions, cache, mask, causal, offset), self._layers(condition)
        normed = layers[0].normed(x)
        for index, (block, _, following, controls) in enumerate(layers):
            stored = None if cache is None else (cache.keys[index], cache.values[index])
            x, normed = block(x, normed, sight, following, controls, stored)
        return normed

    @in_parts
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
        sight = self._sight(x, positions, cache, mask, False, offset)
        for index, layer in enumerate(self._layers(condition)):
            stored = cache.keys[index], cache.values[index]
            if as_memory or not index:
                normed = layer.normed(x)
            if as_memory or layer.following is self.final_norm:
                layer.block.store(normed, sight, stored)
            else:
                x, normed = layer.block(x, normed, sight, layer.following, layer.controls, stored)

    @in_parts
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
        visible, lengths = (None, None) if mask is None else (mask[:, None, None].clone(), mask.sum(1))
        cache, room = Cache([], [], x.shape[1], visible, lengths), first_room(x, x.shape[1], room)
        packing = positions = None
        if mask is not None and filled is not None:
            packing = Packing.of(mask, filled)
            x, positions = packing.pack(x), packing.columns
        rotation = self._rotation(x, positions)
        sight = _shared(Sight(rotation, causal, None if causal else visible, lengths=lengths, packing=packing), x)
        for index, layer in enumerate(self._layers(condition)):
            if as_memory or not index:
                normed = layer.normed(x)
            if as_memory or (layer.following is self.final_norm and not with_hidden):
                keys, values = layer.block.read_last(normed, sight, room)
            else:
                (x, normed), (keys, values) = layer.block.read(x, normed, sight, layer.following, layer.controls, room)
            cache.keys.append(keys)
            cache.values.append(values)
        if not with_hidden:
            return cache, None
        return cache, packing.unpack(normed) if packing else normed

    def empty_cache(self, batch: int, room: int) -> Cache:
        """A cache with no prompt in it."""
        like: Tensor = self.final_norm.weight
        if not like.is_meta and torch.is_autocast_enabled(like.device.type):
            like = like.to(torch.get_autocast_dtype(like.device.type))
        size = batch, self.shape.key_heads or self.shape.heads, first_room(like, 0, room), self.shape.width_of_a_head
        keys, values = ([like.new_zeros(size) for _ in self.blocks] for _ in range(2))
        return Cache(keys, values, 0, None, None)

    def _sight(
        self,
        x: Tensor,
        positions: Tensor | None,
        cache: Cache | None,
        mask: Tensor | None,
        causal: bool,
        offset: Tensor | int,
    ) -> Sight:
        rotation = self._rotation(x, positions)
        if cache is None:
            return _shared(Sight(rotation, causal, mask), x)
        window = cache.window(cache.prompt_length + (x.shape[1] if causal or mask is None else mask.shape[-1]))
        sight = Sight(rotation, causal, mask, offset, cache.prompt_length, cache.visible, cache.lengths, window)
        return _shared(sight, x)

    def _rotation(self, x: Tensor, positions: Tensor | None) -> Rotation | None:
        if self.frequencies is None:
            return None
        if positions is None:
            positions = torch.arange(x.shape[1], device=x.device)
        return rotation_at(positions, self.frequencies, self.shape.rope_amplitude, x.dtype)

    def _layers(self, condition: Tensor | None) -> list[_Layer]:
        if condition is None or self.final_modulation is None:
            return self._without_condition
        controls = F.linear(condition, *self._all_modulations())[:, None].split(self.shape.width, dim=-1)
        return list(self._each_layer(controls))

    def _each_layer(self, controls: Controls) -> Iterator[_Layer]:
        blocks = [each for each in self.blocks if isinstance(each, Block)]
        norms = [*(block.attention_norm for block in blocks[1:]), self.final_norm]
        for index, (block, following) in enumerate(zip(blocks, norms, strict=True)):
            own = controls[6 * index : 6 * index + 8]
            yield _Layer(block, own[:2], following, own[2:])

    @constant
    def _all_modulations(self) -> tuple[Tensor, Tensor]:
        """The weight and bias of one linear map that gives every block's controls, and the final norm's."""
        layers: list[Any] = [*(block.modulation for block in self.blocks), self.final_modulation]
        return torch.cat([each.weight for each in layers]), torch.cat([each.bias for each in layers])


def _shared(sight: Sight, x: Tensor) -> Sight:
    """What the plain definitions need is made once for all blocks."""
    return sight if kernels_in_use() else sight._replace(spelled=spelled_out(sight, x))


def aligned(weight: Tensor, bias: Tensor | None) -> tuple[Tensor, Tensor | None]:
    """An output head with rows of zeros added, since a GPU's fast products need a multiple of 8. Slice its logits."""
    missing = -len(weight) % 8 if weight.is_cuda else 0
    if not missing:
        return weight, bias
    return F.pad(weight, (0, 0, 0, missing)), None if bias is None else F.pad(bias, (0, missing))


def table(rows: int, width: int) -> nn.Embedding:
    """An embedding whose rows start near unit length."""
    embedding = nn.Embedding(rows, width)
    embedding.weight.data *= width**-0.5
    return embedding
