"""Whether a time depends on luck: the `speed` suite twice, from empty compile caches, in opposite orders.

python -m benchmarks.gpu.repeatability [--models a,b]

Each order has a process and a cache of its own. They compile side by side, and then are timed one at a time.
"""

import argparse
import multiprocessing
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from statistics import median

from benchmarks.common import print_table
from harness.runner.plan import make_plan
from harness.suite.file import load_suite
from harness.workers.placement import worker_setups
from harness.workers.worker import Worker

MOST_DIFFERENCE = 0.03
ROUNDS = 5
_workers: dict[str, Worker] = {}  # of a child process, by model


def _prepare(names: list[str], cache: str) -> None:
    os.environ.update(TORCHINDUCTOR_CACHE_DIR=cache, TRITON_CACHE_DIR=f"{cache}/triton")
    for name in names:
        plan = make_plan(load_suite("speed", [("samples", 64 if name.startswith("ncm") else 16)], name))
        worker = _workers[name] = Worker(worker_setups(plan.suite, local=True)[0])
        worker.load(name, plan.models[name], plan.workloads[name])
        worker.prepare(plan.cells[0])


def _seconds(name: str) -> float:
    return _workers[name].time(0).seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--models", default=",".join(load_suite("speed").models))
    chosen, rows = parser.parse_args().models.split(","), []
    names = [name for name in chosen if name != "generate"]  # the speed benchmark's rival is not ours
    spawn = multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory() as caches,
        ProcessPoolExecutor(1, spawn) as forwards,
        ProcessPoolExecutor(1, spawn) as backwards,
    ):
        orders = {forwards: names, backwards: names[::-1]}
        for job in [
            side.submit(_prepare, own, f"{caches}/{index}") for index, (side, own) in enumerate(orders.items())
        ]:
            job.result()
        for name in names:
            rounds = [[side.submit(_seconds, name).result() for side in orders] for _ in range(ROUNDS)]
            first, second = map(median, zip(*rounds, strict=True))
            rows.append((name, first, second, 100 * (max(first, second) / min(first, second) - 1)))
    print_table(["Model", "Seconds, forwards", "Backwards", "Difference, %"], rows)
    if apart := [name for name, *_, difference in rows if difference > 100 * MOST_DIFFERENCE]:
        raise SystemExit(f"more than {MOST_DIFFERENCE:.0%} apart: {', '.join(apart)}")


if __name__ == "__main__":
    main()
