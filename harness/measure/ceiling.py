"""The device's ceiling: the rate of one large matrix product, which is about the most that a network can reach."""

import time

import torch
import torch.nn.functional as F

from harness.system.device import synchronize

# Rows, inner width, columns, and products between two readings of the clock.
_PRODUCTS = {"cpu": (2048, 768, 3072, 1), "cuda": (8192, 8192, 8192, 8)}
_READINGS = 12


@torch.inference_mode()
def flops_per_second(device: torch.device, dtype: torch.dtype) -> float:
    """The best of several readings, so that a disturbed one cannot flatter a sampler."""
    rows, inner, columns, count = _PRODUCTS[device.type]
    x, weight = (torch.randn(size, inner, device=device, dtype=dtype) for size in (rows, columns))
    readings = []
    for _ in range(_READINGS):
        synchronize(device)
        start = time.perf_counter()
        for _ in range(count):
            F.linear(x, weight)
        synchronize(device)
        readings.append(time.perf_counter() - start)
    return 2 * rows * inner * columns * count / min(readings)
