"""The `doctor` command: what this machine can run and measure."""

from collections.abc import Iterator

import torch

from harness.measure.nvml import open_meter
from harness.runner.provenance import versions
from harness.system.cache import cache_folder
from harness.system.device import choose_precision, default_device, device_name, has_compiler


def findings() -> Iterator[tuple[str, str]]:
    found, device = versions(), default_device()
    yield "Python, torch", f"{found['python']}, {found['torch']}"
    yield "Ray", found.get("ray", "not installed: use run --local")
    yield "MLflow", found.get("mlflow", "not installed: use --no-mlflow")
    yield "CPU", device_name(torch.device("cpu"))
    yield "Default precision", choose_precision("auto", device)
    yield "Tuned engine", "available" if has_compiler() else "needs a C++ compiler: install g++, or set CXX"
    yield "Cache", str(cache_folder())
    if device.type != "cuda":
        yield "GPU", "none: joules, watts and peak memory will be null"
    for index in range(torch.cuda.device_count()):
        properties = torch.cuda.get_device_properties(index)
        yield f"GPU {index}", f"{properties.name}, {properties.total_memory / 2**30:.0f} GiB"
        meter = open_meter(str(properties.uuid))
        if meter is None:
            yield "  NVML", "out of reach: no energy, and no check for slowdown or sharing"
        else:
            yield from ((f"  {key.replace('_', ' ')}", str(value)) for key, value in meter.describe().items())
