"""What a sweep costs, through the command line and Ray.

python -m benchmarks.sweeps workers    # one worker of one core against two, from launch to exit
python -m benchmarks.sweeps cells      # the driver's time and memory for 1,000 tiny cells
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
import yaml

from benchmarks.cluster import ROOT
from benchmarks.common import PLUG_INS, print_table
from harness.store.folder import REPORT_FILE, read_run
from harness.store.journal import Journal


def _start(folder: Path, suite: dict[str, Any], *options: str, threads: int = 1) -> subprocess.Popen[bytes]:
    folder.mkdir()
    (folder / "sweep.yaml").write_text(yaml.safe_dump(suite))
    program = [sys.executable, str(ROOT / "bench.py"), "run", "sweep.yaml", "--out", "run", *options]
    environment = os.environ | {"OMP_NUM_THREADS": str(threads)}
    return subprocess.Popen(program, cwd=folder, env=environment, stdout=subprocess.DEVNULL)


def workers(folder: Path) -> None:
    grid = {"settings": {"steps": [4, 6, 8, 10], "temperature": [0.5, 0.7, 1.0]}}
    suite = {"extends": "demo", "only": ["mdlm", "duo"], "budgets": None, "search": False}
    suite |= {"samples": 1280, "repeats": 1}
    seconds = {}
    for count in (1, 2):
        start, own = time.perf_counter(), suite | {"workers": count, "models": {"mdlm": grid, "duo": grid}}
        assert _start(folder / str(count), own, "--no-mlflow", threads=count).wait() == 0
        seconds[count] = time.perf_counter() - start
    one, two = (read_run(folder / str(count) / "run") for count in seconds)
    assert one.samples.equals(two.samples) and {
        each["threads"] for each in (*one.info["hardware"], *two.info["hardware"])
    } == {1}
    timed = one.results["seconds"].sum(), two.results["seconds"].sum()
    rows = [["Launch to exit", *seconds.values(), seconds[1] / seconds[2]], ["Sum of the cells' times", *timed, None]]
    print_table([f"{len(one.results)} cells", "One worker, s", "Two", "Speed-up"], rows)


def cells(folder: Path, count: int = 1000) -> None:
    dice = {"method": f"{PLUG_INS}:Dice", "weights": "random", "config": {"delay": 0}}
    suite = {"task": {"kind": "sudoku", "size": 6}, "samples": 8, "batch_sizes": 8, "repeats": 3}
    driver = _start(
        folder / "cells", suite | {"models": {"dice": dice | {"settings": {"sides": [*range(1, count + 1)]}}}}
    )
    out, process, rows, start = folder / "cells/run", psutil.Process(driver.pid), {}, time.perf_counter()
    while driver.poll() is None:
        with suppress(psutil.Error):
            done = 50 * len(Journal(out).heats())
            stage = (
                "report written"
                if (out / REPORT_FILE).exists()
                else f"{done} cells"
                if done in (50, 500, 950)
                else None
            )
            figures = [time.perf_counter() - start, sum(process.cpu_times()[:2]), process.memory_info().rss / 2**20]
            if stage:
                rows.setdefault(stage, figures)
        time.sleep(0.1)
    assert driver.returncode == 0 and len(read_run(out).results) == count
    rows["logged to MLflow"] = figures
    print_table(
        ["When", "Seconds", "Driver's CPU seconds", "Driver's MiB"], ([when, *own] for when, own in rows.items())
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        {"workers": workers, "cells": cells}[sys.argv[1]](Path(scratch))
