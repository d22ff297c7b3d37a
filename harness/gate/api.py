"""`compare` and `history`, for the command line and for scripts."""

from importlib import import_module
from pathlib import Path
from types import ModuleType

import pandas as pd

from harness.errors import require
from harness.gate.comparison import Comparison, compare_runs
from harness.gate.history import history_table
from harness.store.folder import Run, is_run_id, read_run

BASELINE = "baseline"


def compare(base: str | Path, new: str | Path) -> Comparison:
    """Each is a run folder or an MLflow run id. `base` may be "baseline", for that of the new run's suite."""
    after = _open(new)
    if base == BASELINE and not Path(base).exists():
        base = mlflow_source().baseline_of(after.info["name"])
    return compare_runs(_open(base), after)


def history(suite: str | None = None) -> pd.DataFrame:
    """Of one suite, or of all that MLflow holds."""
    return history_table(mlflow_source().summaries(suite))


def mlflow_source() -> ModuleType:
    require("mlflow", "name run folders")
    return import_module("harness.store.mlflow.source")


def _open(run: str | Path) -> Run:
    return mlflow_source().fetch_run(run) if is_run_id(run) else read_run(Path(run))
