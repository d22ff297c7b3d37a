"""Keys and values of a prompt, with room after them for the positions being generated."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from harness.kernels.products import uses_plain_products

_VECTOR = 32  # bfloat16 numbers in a CPU's widest register


@dataclass(eq=False)
class Cache:
    """Written in place, so that no step concatenates it. On a GPU it is allocated once and never moves."""

    keys: list[Tensor]  # a block each: [batch, heads, slots, head_width]
    values: list[Tensor]
    prompt_length: int  # slots that the prompt fills
    visible: Tensor | None  # [batch, 1, 1, prompt_length], false at the prompt's padding; None where there is none
    lengths: Tensor | None  # [batch], the prompt's without that padding

    @property
    def shape(self) -> Hashable:
        return self.prompt_length, *(each.shape for each in self._tensors())

    def copy_(self, other: "Cache") -> Self:
        copy_all(self._tensors(), other._tensors())
        return self

    def fork(self, rows: slice) -> "Cache":
        """A copy for a further training pass, whose writes would spoil the gradients of an earlier one."""
        keys, values = ([each[rows].clone() for each in own] for own in (self.keys, self.values))
        visible, lengths = (None if each is None else each[rows] for each in (self.visible, self.lengths))
        return Cache(keys, values, self.prompt_length, visible, lengths)

    def repeated(self, rows: int, room: int) -> "Cache":
        """The prompt of this cache's one row, in each of `rows`, with `room` slots after it."""
        filled, padding = self.prompt_length, (0, 0, 0, first_room(self.keys[0], self.prompt_length, room))
        keys, values = (
            [F.pad(each[:, :, :filled].expand(rows, -1, -1, -1), padding).contiguous() for each in own]
            for own in (self.keys, self.values)
        )
        return Cache(keys, values, filled, None, None)

    def _tensors(self) -> list[Tensor]:
        return [*self.keys, *self.values, *(each for each in (self.visible, self.lengths) if each is not None)]

    def window(self, slots: int) -> int:
        """How many slots a pass that needs `slots` should read."""
        if not _grows(self.keys[0]):
            return slots
        if (missing := _whole_vectors(slots) - self.keys[0].shape[2]) > 0:
            for stored in (self.keys, self.values):
                stored[:] = [F.pad(each, (0, 0, 0, missing)) for each in stored]
        return self.keys[0].shape[2]


def copy_all(targets: list[Tensor], sources: list[Tensor]) -> None:
    """A GPU copies the tensors of one type in one launch."""
    for dtype in dict.fromkeys(each.dtype for each in targets):
        pairs = [pair for pair in zip(targets, sources, strict=True) if pair[0].dtype == dtype]
        torch._foreach_copy_([target for target, _ in pairs], [source for _, source in pairs])


def first_room(like: Tensor, prompt_length: int, room: int) -> int:
    """The slots to allocate after a prompt, of the `room` that may come to be needed."""
    return _whole_vectors(prompt_length + 1) - prompt_length if _grows(like) else room


def _grows(like: Tensor) -> bool:
    """Plain products would copy a slice of the cache at every call, so they get one that just fits, and read it all."""
    return uses_plain_products(like) and not torch.is_grad_enabled()


def _whole_vectors(slots: int) -> int:
    return -(-slots // _VECTOR) * _VECTOR
