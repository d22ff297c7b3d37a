"""The memory that loading a pretrained model takes, against the size of its weights. It needs Linux.

    python -m benchmarks.loading [MODEL] [--precision bfloat16]

The figure is the rise of this process's peak resident memory, mapped files included, from before the checkpoint is
opened until the model is ready to sample. Libraries are imported first. On a GPU, the device's peak is given too.
"""

import argparse
import re
import time
from pathlib import Path

import torch
import transformers.models.auto.modeling_auto  # noqa: F401

from benchmarks.common import print_table
from harness.engine.engine import Engine
from harness.system.device import default_device, keep_freed_memory
from harness.weights.opening import open_checkpoint


def resident(key: str) -> int:
    return 1024 * int(re.findall(rf"{key}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--precision", choices=["bfloat16", "float32"], default="bfloat16")
    options, device = parser.parse_args(), default_device()
    keep_freed_memory()  # as a worker does
    open_checkpoint(options.model, None, None)  # downloads it, and imports what it needs
    torch.zeros(1, device=device)
    Path("/proc/self/clear_refs").write_text("5")  # the peak starts again from here
    before, start = resident("VmRSS"), time.perf_counter()
    checkpoint = open_checkpoint(options.model, None, None)
    checkpoint.count_parameters()
    checkpoint.digest()
    model = checkpoint.build_network(0, device, getattr(torch, options.precision))
    Engine(model, "eager", options.precision, device)
    seconds, peaks = time.perf_counter() - start, {"host": resident("VmHWM") - before}
    if device.type == "cuda":
        peaks["GPU"] = torch.cuda.max_memory_allocated(device)
    weights = sum(each.nbytes for each in model.parameters())
    rows = ([where, weights / 1e6, peak / 1e6, peak / weights, seconds] for where, peak in peaks.items())
    print_table(["Memory", "Weights, MB", "Peak, MB", "Ratio", "Seconds"], rows)


if __name__ == "__main__":
    main()
