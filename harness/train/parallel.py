"""What a loss needs so that data-parallel workers, each with some rows of a batch, train as one worker would.

All workers have the same seed. Each draws the noise of the whole batch and keeps that of its own rows.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor


def count() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def own_rows() -> slice:
    """This worker's rows of a batch. They interleave, so each half of its rows lies in that half of the batch."""
    return slice(dist.get_rank(), None, count()) if count() > 1 else slice(None)


def by_row(draw: Callable[[int], Tensor], rows: int) -> Tensor:
    """This worker's `rows` of what `draw`, given a number of rows, draws for the whole batch."""
    return draw(rows * count())[own_rows()]


def uniform(rows: int, *size: int, **options: Any) -> Tensor:
    return by_row(lambda whole: torch.rand(whole, *size, **options), rows)


def normal(rows: int, *size: int, **options: Any) -> Tensor:
    return by_row(lambda whole: torch.randn(whole, *size, **options), rows)


def integers(like: Tensor, low: int, high: int) -> Tensor:
    return by_row(lambda whole: torch.randint(low, high, (whole, *like.shape[1:]), device=like.device), len(like))


def scored_mean(losses: Tensor, scored: Tensor) -> Tensor:
    """Its average over the workers is the mean of `losses` at the `scored` positions of the whole batch."""
    return (losses * scored).sum() / averaged(scored.sum().float()).clamp(min=1 / count())


def averaged(tensor: Tensor) -> Tensor:
    """The mean over all workers. No gradient passes."""
    if count() == 1 or tensor.is_meta:
        return tensor
    total = tensor.detach().clone()
    dist.all_reduce(total)
    return total / count()


def all_rows(tensor: Tensor) -> Tensor:
    """The rows of every worker, in the order of the whole batch. No gradient passes."""
    if count() == 1 or tensor.is_meta:
        return tensor
    own = tensor.detach().contiguous()
    parts = [torch.empty_like(own) for _ in range(count())]
    dist.all_gather(parts, own)
    return torch.stack(parts, dim=1).flatten(0, 1)


def agree_on(tensor: Tensor) -> None:
    """Overwrite it with the first worker's. A GPU adds in no fixed order, so equal sums can round differently."""
    if count() > 1 and not tensor.is_meta:
        dist.broadcast(tensor.data, 0)
