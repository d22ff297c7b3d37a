"""Reading tensors on the host without leaving a GPU idle."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def start_reading(tensor: Tensor) -> Callable[[], list[Any]]:
    """Starts the copy, and returns a function that waits for it."""
    if not tensor.is_cuda:
        return tensor.tolist
    copied, done = tensor.to("cpu", non_blocking=True), torch.cuda.Event()
    done.record()

    def wait() -> list[Any]:
        done.synchronize()
        return copied.tolist()

    return wait


def runs_ahead(device: torch.device) -> bool:
    """Whether the host can launch more work while the device is busy."""
    return device.type == "cuda"


class Reader:
    """Reads a result of each call of a loop.

    A late reader gives that of the call before, so the device always has a call to work on. The lag is always one call,
    and never a matter of timing, so the calls that are counted are those that are timed.
    """

    def __init__(self, device: torch.device, may_be_late: bool = True) -> None:
        self.is_late = may_be_late and runs_ahead(device)
        self._wait: Callable[[], list[Any]] = list

    def read(self, tensor: Tensor) -> list[Any]:
        """A late reader's first answer is empty."""
        if not self.is_late:
            return tensor.tolist()
        earlier, self._wait = self._wait, start_reading(tensor)
        return earlier()
