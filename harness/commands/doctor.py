"""The `doctor` command: what this machine can run and measure."""

import os
from collections.abc import Iterator

import torch

from harness.measure.nvml import installed_driver, open_meter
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
        yield "GPU", _why_no_gpu()
        return
    for index in range(torch.cuda.device_count()):
        properties = torch.cuda.get_device_properties(index)
        yield f"GPU {index}", f"{properties.name}, {properties.total_memory / 2**30:.0f} GiB"
        meter = open_meter(str(properties.uuid))
        if meter is None:
            yield "  NVML", "out of reach: no energy, and no check for slowdown or sharing"
        else:
            yield from ((f"  {key.replace('_', ' ')}", str(value)) for key, value in meter.describe().items())


def _why_no_gpu() -> str:
    driver, built_for = installed_driver(), torch.version.cuda
    if driver is None or not driver.devices:
        return "none: joules, watts and peak memory will be null"
    unused = f"{driver.devices[0]}, but torch can't use it, so runs take the CPU"
    if built_for is None:
        return f"{unused}. This torch is built for CPUs alone: install a build for CUDA {driver.cuda} or earlier."
    if int(built_for.partition(".")[0]) > driver.cuda:
        return (
            f"{unused}. This torch is built for CUDA {built_for}, and driver {driver.version} stops at CUDA "
            f"{driver.cuda}: update the driver (CUDA 13 needs 580), or install a build of torch for CUDA {driver.cuda}."
        )
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return f"{unused}. CUDA_VISIBLE_DEVICES is {visible!r}, which names no GPU here: unset it, or name one."
    return f"{unused}. To see torch's own reason, run: python -c 'import torch; torch.cuda.init()'"
