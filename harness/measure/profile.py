"""Where the time of one batch goes: a torch profiler trace, and a split by the marks on a method's functions."""

import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch.profiler import record_function

from harness.engine.engine import Engine, Marked, without_graphs
from harness.nn.marks import GENERATOR

HOST = "host"
_LABEL = "part: "


@dataclass(frozen=True)
class Profile:
    seconds: dict[str, float]  # by part, in order of first use
    trace: bytes  # gzipped, in Chrome's format


def profile(engine: Engine, job: Callable[[], object], device: torch.device) -> Profile:
    """`job` must end synchronized. What no marked function spends is the host's.

    A CUDA graph hides its parts, so a GPU's kernels are launched one by one, and their own times are set against the
    job's time with graphs. The profiler slows a CPU, so there the clock is read around each part in a run without it.
    """
    parts = _Parts()
    with engine.intercepted(parts):
        total = _seconds(job)
    seconds = parts.seconds
    with engine.intercepted(_Parts()), torch.profiler.profile() as profiler:
        job()
    if device.type == "cuda":
        total, seconds = min(_seconds(job) for _ in range(3)), defaultdict(float)
        for event in profiler.events() or ():
            if event.name.startswith(_LABEL) and event.device_type == torch.autograd.DeviceType.CPU:
                seconds[event.name.removeprefix(_LABEL)] += event.device_time_total / 1e6
    with tempfile.TemporaryDirectory() as folder:
        profiler.export_chrome_trace(str(path := Path(folder, "trace.json.gz")))
        return Profile({**seconds, HOST: max(total - sum(seconds.values()), 0.0)}, path.read_bytes())


class _Parts:
    """Labels and times the outermost marked calls. A head, or the like, belongs to the step that it follows."""

    def __init__(self) -> None:
        self.seconds: defaultdict[str, float] = defaultdict(float)
        self._steps, self._inside = 0, False

    def __call__(self, function: Marked, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if function.mark.graphed or self._inside:
            return without_graphs(function, args, kwargs)
        mark = function.mark
        self._steps += mark.role == GENERATOR
        part = mark.part or (f"step {max(self._steps, 1)}" if mark.role in (None, GENERATOR) else mark.role)
        self._inside, start = True, time.perf_counter()
        with record_function(_LABEL + part):
            result = without_graphs(function, args, kwargs)
        self.seconds[part] += time.perf_counter() - start
        self._inside = False
        return result


def _seconds(job: Callable[[], object]) -> float:
    start = time.perf_counter()
    job()
    return time.perf_counter() - start
