"""A padded batch as one row without the padding, so that work on single positions is spent on real ones only."""

from typing import NamedTuple

from torch import Tensor


class Packing(NamedTuple):
    rows: Tensor  # [count], where each packed position came from
    columns: Tensor  # [count]
    sources: Tensor  # [batch, length], the packed position of each; padding has a neighbour's
    mask: Tensor  # [batch, length], false at padding

    @staticmethod
    def of(mask: Tensor, count: int) -> "Packing":
        """`mask` [batch, length] has `count` true entries or fewer. Padding makes up the difference."""
        places = mask.flatten().byte().argsort(descending=True, stable=True)[:count]
        sources = (mask.flatten().cumsum(0) - 1).clamp(min=0)
        return Packing(places // mask.shape[1], places % mask.shape[1], sources.view_as(mask), mask)

    def pack(self, x: Tensor) -> Tensor:
        """[batch, length, ...] to [1, count, ...]."""
        return x[self.rows, self.columns][None]

    def unpack(self, x: Tensor) -> Tensor:
        """The reverse, with zeros for padding."""
        return x[0][self.sources] * self.mask.view(*self.mask.shape, *[1] * (x.ndim - 2))
