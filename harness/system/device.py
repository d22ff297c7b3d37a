"""What a device is, and what `auto` means on it."""

import ctypes
import os
import platform
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

import torch

from harness.errors import InputError

_cpu_only = ContextVar("cpu_only", default=False)


def default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() and not _cpu_only.get() else "cpu")


@contextmanager
def kept_to_cpu() -> Iterator[None]:
    token = _cpu_only.set(True)
    try:
        yield
    finally:
        _cpu_only.reset(token)


def device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return f"{model[1] if model else platform.machine()} CPU, {torch.get_num_threads()} threads"


def synchronize(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def choose_precision(asked: str, device: torch.device) -> str:
    """`auto` is bfloat16 where the device has instructions for it."""
    if asked != "auto":
        return asked
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = torch.cpu._is_avx512_bf16_supported()
    return "bfloat16" if native else "float32"


def choose_engine(asked: str, device: torch.device) -> str:
    """`auto` is `tuned` on a GPU. On a CPU it is `eager`, which starts at once."""
    engine = asked if asked != "auto" else "tuned" if device.type == "cuda" else "eager"
    if engine == "tuned" and not has_compiler():
        raise InputError(
            "the tuned engine needs a C++ compiler and none was found: install g++, set CXX, or use --engine eager"
        )
    return engine


def has_compiler() -> bool:
    return shutil.which(os.environ.get("CXX", "clang++" if platform.system() == "Darwin" else "g++")) is not None


def keep_freed_memory() -> None:
    """Have glibc reuse large blocks. Otherwise every large CPU tensor is mapped afresh and faulted in page by page."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_max, 0)
        libc.mallopt(trim_threshold, 2**31 - 1)
