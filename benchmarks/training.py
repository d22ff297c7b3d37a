"""The speed of `train`, for each method and stage, at the shapes of the `multi30k` suite.

python -m benchmarks.training [--steps N]
"""

import argparse
import tempfile
from pathlib import Path

import torch
from rich.console import Console

from benchmarks.common import print_table
from harness.measure.ceiling import flops_per_second
from harness.suite.file import load_suite
from harness.system.device import choose_precision, default_device, device_name
from harness.train.job import train_suite
from harness.weights.checkpoint import read_checkpoint

TASK = {
    "kind": "synthetic",
    "vocab_size": 4096,
    "prompt_length": 48,
    "length": 28,
    "prompt_tokens": [5, 12, 16, 20, 36],
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--steps", type=int, default=100)
    suite = load_suite("multi30k", [("task", TASK), ("train.positions", parser.parse_args().steps * 64 * 28)])
    device, rows = default_device(), []
    dtype = getattr(torch, choose_precision("auto", device))
    with tempfile.TemporaryDirectory() as folder:
        train_suite(suite, Path(folder), Console(stderr=True), mlflow=False)
        ceiling = flops_per_second(device, dtype)
        for name in suite.models:
            for stage, record in (read_checkpoint(Path(folder, name)).training or {})["stages"].items():
                rates = [record[key] / record["seconds"] for key in ("positions", "flops")]
                rows.append([f"{name} {stage}", rates[0], 100 * rates[1] / ceiling])
    print(f"{device_name(device)}, {dtype}, ceiling {ceiling / 1e9:,.0f} GFLOP/s\n")
    print_table(["Stage", "Positions a second", "% of ceiling"], rows)


if __name__ == "__main__":
    main()
