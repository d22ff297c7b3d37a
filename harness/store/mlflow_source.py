"""Reading runs back from MLflow: whole, as summaries, and by a suite's baseline."""

import json
import re
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

from harness.errors import InputError
from harness.store.folder import RECORD_FILES, Run, is_run_id, read_run
from harness.store.mlflow_sink import SUMMARY_TAG, log_run
from harness.store.mlflow_store import existing_store, paged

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
        found = [(run.info.run_id, run.data.tags) for run in runs if f"{SUMMARY_TAG}.0" in run.data.tags]
    if not found:
        raise InputError(f"MLflow holds no run{f' of the suite {suite}' * bool(suite)}; check MLFLOW_TRACKING_URI")
    return [
        json.loads("".join(tags.get(f"{SUMMARY_TAG}.{part}", "") for part in range(len(tags)))) | {"run_id": run_id}
        for run_id, tags in found
    ]


def baseline_of(suite: str) -> str:
    with existing_store() as client:
        for experiment in _experiments(client, suite):
            if run_id := experiment.tags.get(_BASELINE_TAG):
                return run_id
    raise InputError(f"the suite {suite} has no baseline; name one with `ncm-bench baseline RUN`")


def set_baseline(run: str) -> tuple[str, str]:
    """The suite's name and the run's id. A folder that MLflow does not hold yet is logged first."""
    run_id = run if is_run_id(run) else log_run(Path(run)).run_id
    with existing_store() as client:
        found = _whole_run(client, run_id)
        if found.info.status != "FINISHED":
            raise InputError(f"run {run} has a failed cell or is unfinished; choose another as the baseline")
        client.set_experiment_tag(found.info.experiment_id, _BASELINE_TAG, found.info.run_id)
        return found.data.tags["suite"], found.info.run_id


def _whole_run(client: Any, run_id: str) -> Any:
    run = client.get_run(run_id)
    if run.data.tags.get("kind") != "run":
        parent = run.data.tags.get("mlflow.parentRunId")
        raise InputError(f"MLflow run {run_id} is not that of a suite" + f"; give its parent, {parent}" * bool(parent))
    return run


def _experiments(client: Any, suite: str | None) -> list[Any]:
    name = re.compile(rf"{re.escape(suite)}( \(\d+\))?" if suite else ".*")
    return [each for each in paged(client.search_experiments) if name.fullmatch(each.name)]
