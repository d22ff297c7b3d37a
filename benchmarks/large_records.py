"""The time of `report` on a run of 500 cells and 500,000 samples, and of `history` on 2,000 runs, all made up.

python -m benchmarks.large_records [report] [history]
"""

import os
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from rich.console import Console

import harness
from harness.runner.job import run_plan
from harness.runner.plan import make_plan
from harness.store.folder import Run, write_run
from harness.suite.file import load_suite
from harness.workers.in_process import InProcess

BENCH = Path(__file__).parents[1] / "bench.py"
CELLS, SAMPLES, RUNS, STEP_AT = 500, 1000, 2000, 1234


def seconds_of(*words: str) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, BENCH, *words], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def report(demo: Run, rng: np.random.Generator) -> None:
    sources = np.arange(CELLS) % len(demo.results)

    def grown(table: pd.DataFrame, times: int = 1) -> pd.DataFrame:
        own = dict(iter(table.groupby("cell")))
        return pd.concat([own[source].assign(cell=cell) for cell, source in enumerate(sources) for _ in range(times)])

    results = grown(demo.results).assign(settings=[f'{{"top_k": {cell}}}' for cell in range(CELLS)], samples=SAMPLES)
    results[["seconds", "seconds_low", "seconds_high"]] *= rng.lognormal(0, 0.5, (CELLS, 1))
    samples = grown(demo.samples, SAMPLES // demo.results["samples"][0])
    samples["index"] = np.arange(len(samples)) % SAMPLES
    write_run(Path("large"), Run(demo.info, results, grown(demo.timings), samples, demo.power, grown(demo.resamples)))
    seconds, size = seconds_of("report", "large"), Path("large/report.html").stat().st_size
    print(f"report: {len(results)} cells, {len(samples):,} samples, {seconds:.1f} s, {size / 1e6:.1f} MB")


def history(demo: Run, rng: np.random.Generator) -> None:
    """Parents alone are logged, with their parameters and summaries, since `history` reads no child."""
    from harness.store.mlflow import client as mlflow_store
    from harness.store.mlflow import sink as mlflow_sink

    store = mlflow_store.Store("demo")
    for number in range(RUNS):
        seconds = demo.results["seconds"] * rng.lognormal(0, 0.03, len(demo.results))
        seconds[0] *= 1.2 if number >= STEP_AT else 1
        when = (pd.Timestamp("2026-01-01", tz="UTC") + pd.Timedelta(hours=number)).isoformat()
        info = demo.info | {"commit": f"{number:08}".ljust(40, "0"), "committed": when, "dirty": False}
        run = replace(demo, info=info, results=demo.results.assign(seconds=seconds))
        tags = {"kind": "run", "suite": "demo", "folder": "runs", "identity": number, **mlflow_sink.summary_tags(run)}
        store.log(store.start("run", tags, number), dict.fromkeys(("task", "executor", "dirty", "torch"), "x"), [])
    seconds, table = seconds_of("history", "demo"), harness.history("demo")
    steps = table.loc[table["seconds_change"].notna(), "commit"].str[:8].astype(int).tolist()
    print(f"history: {RUNS:,} runs of {len(demo.results)} cells, {seconds:.1f} s; planted {STEP_AT}, found {steps}")


def main() -> None:
    parts = {"report": report, "history": history}
    os.environ.pop("MLFLOW_TRACKING_URI", None)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        plan = make_plan(load_suite("demo", [("samples", 50)]))
        demo = run_plan(plan, Path("demo"), InProcess(), Console(stderr=True))
        for name in sys.argv[1:] or parts:
            parts[name](demo, np.random.default_rng(0))


if __name__ == "__main__":
    main()
