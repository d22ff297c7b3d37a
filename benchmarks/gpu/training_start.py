"""How long training takes to start from an empty compile cache, at 12 blocks of width 768.

python -m benchmarks.gpu.training_start [--models a,b] [--engine eager]

All methods train at once, each in a process of its own, so one alone starts somewhat sooner.
"""

import argparse
import multiprocessing
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

import torch

from benchmarks.common import print_table
from harness.suite.schema import Suite
from harness.system.device import default_device, device_name
from harness.train.loop import LOG_EVERY_STEPS, Trainer
from harness.weights.choice import untrained

BATCH, LENGTH = 16, 64
TASK = {"kind": "synthetic", "vocab_size": 8192, "prompt_length": 96, "length": LENGTH, "prompt_tokens": [3, 33, 96]}
# Two stages have equal shares, so that both reach their first report.
CONFIGS: dict[str, dict[str, Any]] = {
    "ncm": {"tokenizer": {"levels": [1, 4, 8, 14, 20, 26, 32, 40, 48, 56, 64], "budget_share": 0.5}},
    "aurora": {"autoencoder": {"budget_share": 0.5}},
    "speculative": {"draft_share": 0.5},
    "distilled_duo": {"distillation_share": 0.5},
    **{name: {} for name in ("ar", "mdlm", "duo", "fmlm", "e2d2")},
}


def _train(engine: str, name: str) -> list[tuple[str, float, float]]:
    """Each stage's seconds to its first report, and the loss there."""
    recipe = {"positions": 2 * LOG_EVERY_STEPS * BATCH * LENGTH, "batch_size": BATCH, "engine": engine}
    keys = {"name": "start", "task": TASK, "train": recipe, "models": {name: {"config": CONFIGS[name]}}}
    suite = Suite.parse(keys, "the benchmark")
    assert suite.train is not None
    with tempfile.TemporaryDirectory() as cache:
        os.environ.update(TORCHINDUCTOR_CACHE_DIR=cache, TRITON_CACHE_DIR=f"{cache}/triton")
        start, task, rows = time.perf_counter(), suite.make_task(), []
        model, data = untrained(suite, name, task.codec()).build(), task.training_set(task.codec())
        held_out = torch.tensor(data.targets[:BATCH].astype("int64"))
        for report in Trainer(model, task, data, held_out, suite.train, 0, default_device()).train("", None):
            if report.step == LOG_EVERY_STEPS:
                rows.append((f"{name} {report.stage}", time.perf_counter() - start, report.figures["loss"]))
            start = time.perf_counter()
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--models", default=",".join(CONFIGS))
    parser.add_argument("--engine", default="tuned")
    given = parser.parse_args()
    names = given.models.split(",")
    with ProcessPoolExecutor(len(names), multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        rows = [row for own in pool.map(partial(_train, given.engine), names) for row in own]
    print(f"{device_name(default_device())}, {given.engine}\n")
    print_table(["Stage", f"Seconds to step {LOG_EVERY_STEPS}", "Loss"], rows)


if __name__ == "__main__":
    main()
