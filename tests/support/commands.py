"""Running the command line in this process, as `ncm-bench` does."""

import sys
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import yaml

import bench
from harness.store.folder import read_run
from harness.suite.file import load_suite

SAMPLERS = Path(__file__).with_name("samplers.py")
SUDOKU = {"kind": "sudoku", "size": 6}


class Outcome(NamedTuple):
    status: int
    out: str
    error: str


def command(*words):
    out, error, status = StringIO(), StringIO(), 0
    with mock.patch.object(sys, "argv", ["ncm-bench", *map(str, words)]), redirect_stdout(out), redirect_stderr(error):
        try:
            bench.main()
        except SystemExit as stop:
            status = stop.code
    return Outcome(status, out.getvalue(), error.getvalue())


def scripted(kind="Scripted", **settings):
    return {"method": f"{SAMPLERS}:{kind}", "weights": "random", "settings": settings}


def write_suite(folder, models, **keys):
    path = folder / "suite.yaml"
    defaults = {"task": SUDOKU, "samples": 10, "batch_sizes": [4], "repeats": 2, "precision": "float32"}
    path.write_text(yaml.safe_dump(defaults | keys | {"models": models}, sort_keys=False))
    return path


def measure(suite, out, local=True, profile=False, overrides=(), models=None, resume=False):
    """The run folder of `suite`, without the report, which takes seconds."""
    from rich.console import Console

    from harness.runner.job import run_plan
    from harness.runner.plan import make_plan
    from harness.workers.selection import open_executor

    with open_executor(local, None) as executor:
        plan = make_plan(load_suite(str(suite), overrides, models))
        run_plan(plan, out, executor, Console(file=StringIO()), profile, resume)
    return read_run(out)
