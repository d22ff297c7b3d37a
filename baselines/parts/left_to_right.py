"""What the samplers that write from left to right share: when to stop, and how much of a cache to read."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

from harness.data.text import Layout
from harness.errors import InputError
from harness.method import UNDECIDED, Batch
from harness.nn.transfers import Reader

_WINDOW_BUCKET = 32  # a call reads the cache up to the next multiple of this, so shapes are few and little is wasted


def window_for(slots: int, most: int) -> int:
    return min(-(-slots // _WINDOW_BUCKET) * _WINDOW_BUCKET, most)


def up_to_the_end(tokens: Tensor, layout: Layout, block: int = 1) -> Tensor:
    """True [batch, length] as far as the end of the block that holds a row's first EOS. The rest is never sampled."""
    if not layout.ends_at_eos:
        return torch.ones_like(tokens, dtype=torch.bool)
    ends = tokens == (layout.eos_id or 0)
    block_starts = torch.arange(tokens.shape[1], device=tokens.device) // block * block
    return (ends.cumsum(1) == ends.long())[:, block_starts]


def stopping(batch: Batch, layout: Layout) -> tuple[Tensor | None, bool]:
    """Where each row [batch] ends, if that is set beforehand, and whether an EOS ends it."""
    stops = batch.reference_lengths if layout.ends_at_eos else None
    return stops, layout.ends_at_eos and stops is None


class Written:
    """The tokens of a batch so far. It is done when its last row has ended.

    With `may_overrun`, a GPU says so one addition late, and that addition is dropped. This pays where an addition
    costs about as little as waiting for it does: for a token, and not for a block.
    """

    def __init__(self, batch: Batch, layout: Layout, may_overrun: bool = False) -> None:
        self.tokens = batch.prompt.tokens.new_full((len(batch), layout.length), layout.eos_id or 0)
        self._trace, self._eos, self._written = batch.trace, layout.eos_id or 0, 0
        stops, self._ends_at_eos = stopping(batch, layout)
        self._most = layout.length if stops is None else int(stops.max())
        self._reader, self._unfinished = Reader(self.tokens.device, may_overrun), list(range(len(batch)))
        self._stops_at, self._so_far = batch.stops_at, [list[int]() for _ in range(len(batch))]

    def add(self, new: Tensor) -> bool:
        """Append `new` [batch, count] to the rows, and say whether they are done."""
        if (self._ends_at_eos or self._stops_at) and (rows := self._reader.read(new)):
            self._unfinished = [row for row in self._unfinished if not self._ends(row, rows[row])]
        if not self._unfinished and self._reader.is_late:
            return True
        start, self._written = self._written, self._written + new.shape[1]
        self.tokens[:, start : self._written] = new
        if self._trace:
            left = self.tokens.shape[1] - self._written
            self._trace(F.pad(self.tokens[:, : self._written], (0, left), value=UNDECIDED))
        return self._written >= self._most or not self._unfinished

    def _ends(self, row: int, new: list[int]) -> bool:
        self._so_far[row] += new
        at_eos = self._ends_at_eos and self._eos in new
        return at_eos or bool(self._stops_at and self._stops_at(self._so_far[row], len(new)))


def block_masks(length: int, block: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """For training all blocks at once: what clean positions see, and what noisy ones see.

    The first is [length, length]: a clean block sees itself and earlier ones. The second is [length, 2 * length], over
    the clean slots and then the noisy: a noisy block sees earlier clean blocks, and itself.
    """
    own = torch.arange(length, device=device) // block
    return own <= own[:, None], torch.cat([own < own[:, None], own == own[:, None]], dim=1)


def seen_through(positions: Tensor, window: int) -> Tensor:
    """The mask [1, window] of a block at `positions`, which sees the slots up to its own last."""
    return torch.arange(window, device=positions.device)[None] <= positions[-1:]


def blocks_of(positions: Tensor, size: int) -> Iterator[tuple[Tensor, int]]:
    """The positions of each block, with the window that it reads."""
    for index, own in enumerate(positions.split(size)):
        yield own, window_for((index + 1) * size, len(positions))


def block_before(positions: Tensor, size: int) -> Tensor:
    return positions[:1] + torch.arange(-size, 0, device=positions.device)


def with_one_eos(tokens: Tensor, other_eos_ids: tuple[int, ...], layout: Layout) -> Tensor:
    for other in other_eos_ids:
        tokens = tokens.masked_fill(tokens == other, layout.eos_id or 0)
    return tokens


def check_context(layout: Layout, context: int | None, where: str, reads_last: bool = False) -> None:
    """A causal model never reads the last token of an output, and to it no prompt stands as one token."""
    needed = layout.length + (layout.prompt_length if reads_last else max(layout.prompt_length - 1, 0))
    if context and needed > context:
        raise InputError(
            f"{where}: the model has {context} positions, but the task needs {needed}; "
            "lower task.prompt_length or task.length"
        )
