"""Reading runs back from MLflow: whole, as summaries, and by a suite's baseline."""

import json
import re
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

from harness.errors import InputError
from harness.store.folder import INFO_FILE, RECORD_FILES, Run, is_run_id, read_info, read_run
from harness.store.mlflow.client import chosen_experiment, existing_store, paged
from harness.store.mlflow.conclusions import Conclude
from harness.store.mlflow.sink import SUMMARY_TAG, described_models, log_run

_BASELINE_TAG = "baseline"


def fetch_run(run_id: str) -> Run:
    with existing_store() as client, tempfile.TemporaryDirectory() as folder:
        found = _whole_run(client, run_id)
        for name in RECORD_FILES:
            client.download_artifacts(found.info.run_id, name, folder)
        return read_run(Path(folder))


def summaries(suite: str | None) -> list[dict[str, Any]]:
    with existing_store() as client:
        ids = [each.experiment_id for each in _experiments(client, suite)]
        runs = paged(partial(client.search_runs, ids, "tags.kind = 'run'")) if ids else ()
        found = [
            _summary(client, run)
            for run in runs
            if f"{SUMMARY_TAG}.0" in run.data.tags and suite in (None, run.data.tags.get("suite", suite))
        ]
    if not found:
        advice = "check MLFLOW_TRACKING_URI and MLFLOW_EXPERIMENT_NAME"
        raise InputError(f"MLflow holds no run{f' of the suite {suite}' * bool(suite)}; {advice}")
    return found


def _summary(client: Any, run: Any) -> dict[str, Any]:
    """Where it does not name the weights, the run's own record does."""
    tags, run_id = run.data.tags, run.info.run_id
    summary = json.loads("".join(tags.get(f"{SUMMARY_TAG}.{part}", "") for part in range(len(tags))))
    if "models" not in summary:
        with tempfile.TemporaryDirectory() as folder:
            stored = client.list_artifacts(run_id) and client.download_artifacts(run_id, INFO_FILE, folder)
            summary["models"] = described_models(read_info(Path(folder)), {}) if stored else {}
    return summary | {"run_id": run_id}


def baseline_of(suite: str) -> str:
    with existing_store() as client:
        for experiment in _experiments(client, suite):
            if run_id := experiment.tags.get(_baseline_tag(experiment.name, suite)):
                return run_id
    raise InputError(f"the suite {suite} has no baseline; name one with `ncm-bench baseline RUN`")


def set_baseline(run: str, conclude: Conclude) -> tuple[str, str]:
    """The suite's name and the run's id. A folder that MLflow does not hold yet is logged first."""
    run_id = run if is_run_id(run) else log_run(Path(run), conclude).run_id
    with existing_store() as client:
        found = _whole_run(client, run_id)
        if found.info.status != "FINISHED":
            raise InputError(f"run {run} has a failed cell or is unfinished; choose another as the baseline")
        suite, experiment = found.data.tags["suite"], client.get_experiment(found.info.experiment_id)
        client.set_experiment_tag(experiment.experiment_id, _baseline_tag(experiment.name, suite), found.info.run_id)
        return suite, found.info.run_id


def _baseline_tag(experiment: str, suite: str) -> str:
    """An experiment that the user chose may hold several suites."""
    return _BASELINE_TAG if _is_named(experiment, suite) else f"{_BASELINE_TAG}.{suite}"


def _whole_run(client: Any, run_id: str) -> Any:
    run = client.get_run(run_id)
    if run.data.tags.get("kind") != "run":
        parent = run.data.tags.get("mlflow.parentRunId")
        raise InputError(f"MLflow run {run_id} is not that of a suite" + f"; give its parent, {parent}" * bool(parent))
    return run


def _experiments(client: Any, suite: str | None) -> list[Any]:
    name = chosen_experiment(client) or suite
    return [each for each in paged(client.search_experiments) if not name or _is_named(each.name, name)]


def _is_named(experiment: str, name: str) -> bool:
    return bool(re.fullmatch(rf"{re.escape(name)}( \(\d+\))?", experiment))
