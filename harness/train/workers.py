"""What a method needs so that its training statistics are the same on every data-parallel worker."""

import torch.distributed as dist
from torch import Tensor


def total_(tensor: Tensor) -> Tensor:
    """The sum over all workers, in place."""
    if dist.is_initialized() and not tensor.is_meta:
        dist.all_reduce(tensor)
    return tensor


def average_(tensor: Tensor) -> Tensor:
    return total_(tensor).div_(dist.get_world_size()) if dist.is_initialized() else tensor
