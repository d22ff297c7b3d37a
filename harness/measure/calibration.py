"""A fixed workload, timed between the repeats of every run, that shows how fast the machine was just then."""

import time

import torch
import torch.nn.functional as F

from harness.system.device import synchronize

# Stored runs are compared by it, so changing any of its work needs a new version.
VERSION = 1
# Rows, width and passes. A reading spans many of the scheduler's slices, so it loses time as a sampler does.
_SHAPES = {"cpu": (256, 256, 200), "cuda": (2048, 1024, 500)}
_FRESH_SECONDS = 0.1


class Calibration:
    """Products and many small operations, as in a sampler. It shares no code with one."""

    def __init__(self, device: torch.device, dtype: torch.dtype) -> None:
        rows, width, self._passes = _SHAPES[device.type]
        grids = (torch.arange(size * width, device=device).view(size, width) for size in (rows, width))
        self._x, self._weight = ((each.sin() / 16).to(dtype) for each in grids)
        self._seconds, self._read_at = 0.0, -_FRESH_SECONDS

    def seconds(self) -> float:
        """A reading from a moment ago serves again, so that short cells do not wait for it."""
        if time.monotonic() > self._read_at + _FRESH_SECONDS:
            self._seconds = self._read()
            self._read_at = time.monotonic()
        return self._seconds

    @torch.inference_mode()
    def _read(self) -> float:
        x = self._x
        synchronize(x.device)
        start = time.perf_counter()
        for _ in range(self._passes):
            x = F.layer_norm(x + F.gelu(F.linear(x, self._weight)), x.shape[1:])
        synchronize(x.device)
        return time.perf_counter() - start
