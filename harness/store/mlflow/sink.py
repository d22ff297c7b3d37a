"""Mirrors run folders into MLflow. The run folder stays the record."""

import hashlib
import json
import os
import shlex
import tempfile
import threading
from collections import defaultdict
from concurrent.futures import Future
from contextlib import AbstractContextManager
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock

from harness.errors import InputError
from harness.store.cell_settings import defaults_of
from harness.store.columns import SUMMARY_MEASURES, Row
from harness.store.folder import (
    FIGURES_FOLDER,
    PAPER_FILE,
    RECORD_FILES,
    REPORT_FILE,
    TABLES_FOLDER,
    Run,
    read_run,
    records,
)
from harness.store.mlflow.client import Store, as_metrics, explained, flatten, location
from harness.store.protocol import protocol

PATIENCE_SECONDS, _PATIENCE_FOR_A_CELL = 20.0, 0.2  # with a server, at the end of a run
SUMMARY_TAG = "summary"
_LONGEST_TAG = 5000  # on older servers
_NUMERIC_PARAMS = ("cell", "batch_size", "samples", "seeds", "trained", "heat")
_TAGS = ("status", "reason", "warning")


class Logged(NamedTuple):
    run_id: str
    ui: str  # the command, or the URL, that shows it

    @property
    def sentence(self) -> str:
        return f"MLflow run {self.run_id}. To see it: {self.ui}"


def log_run(folder: Path) -> Logged:
    """Log a parent run with the record and the report, and a child a cell. What is there already is kept."""
    run = read_run(folder)
    one_at_a_time = FileLock(Path(tempfile.gettempdir(), f"ncm-bench-{os.getuid()}-{run.identity}.lock"))
    with _explained(folder), one_at_a_time:
        store = Store(run.info["name"])
        parents = store.search(f"tags.identity = '{run.identity}'")
        whole = next((each for each in parents if each.info.status != "RUNNING"), None)
        if whole:
            return Logged(whole.info.run_id, store.ui_command)
        return Logged(_upload(store, run, folder, parents[0].info.run_id if parents else None), store.ui_command)


def log_run_or_give_up(folder: Path, cells: int) -> Logged:
    """A server that is too slow is left for `sync`. A local database is waited for."""
    with _explained(folder):
        is_database = location()[1]
    if is_database:
        return log_run(folder)
    result: Future[Logged] = Future()

    def log() -> None:
        try:
            result.set_result(log_run(folder))
        except Exception as error:
            result.set_exception(error)

    threading.Thread(target=log, daemon=True).start()
    try:
        return result.result(patience := PATIENCE_SECONDS + _PATIENCE_FOR_A_CELL * cells)
    except TimeoutError:
        raise InputError(
            f"MLflow did not take the run in {patience:.0f} s. It is safe in {folder}. "
            f"To upload it later: {sync_command(folder)}"
        ) from None


def _explained(folder: Path) -> AbstractContextManager[None]:
    return explained(f"The run itself is safe in {folder}. ", advice=f"To upload it later: {sync_command(folder)}")


def sync_command(folder: Path) -> str:
    return f"ncm-bench sync {shlex.quote(str(folder))}"


def _upload(store: Store, run: Run, folder: Path, parent: str | None) -> str:
    """Every step can be repeated. The parent ends last, so one that is still running is one that was cut short."""
    info, identity = run.info, run.identity
    started = round(datetime.fromisoformat(info["started"]).timestamp() * 1000)
    tags = {"kind": "run", "suite": info["name"], "folder": folder.resolve(), "identity": identity}
    parent = parent or store.start(folder.resolve().name, tags | {"mlflow.source.git.commit": info["commit"]}, started)
    # Few, because `history` reads every parameter of every run. run.json has the rest.
    described = {"task": info["task"]["name"], "executor": info["executor"], "dirty": info["dirty"]}
    store.log(parent, described | {"torch": info["versions"].get("torch")}, [])
    for name in (*RECORD_FILES, REPORT_FILE, PAPER_FILE):
        if (folder / name).exists():
            store.client.log_artifact(parent, str(folder / name))
    for name in (FIGURES_FOLDER, TABLES_FOLDER):
        if (folder / name).exists():
            store.client.log_artifacts(parent, str(folder / name), name)
    of_parent = f"tags.mlflow.parentRunId = '{parent}'"
    children = sorted(store.search(of_parent), key=lambda each: each.info.status != "RUNNING")
    there = {each.data.tags["cell"]: each.info for each in children}
    timings, power = (_by_cell(table) for table in (run.timings, run.power))
    for cell in records(run.results):
        number, child = cell["cell"], there.get(str(cell["cell"]))
        if child is None or child.status == "RUNNING":
            _log_cell(store, parent, child and child.run_id, started, cell, timings[number], power[number])
    # A request that was sent again, because its answer was lost, leaves an empty twin.
    for twin in (*store.search(f"{of_parent} and status = 'RUNNING'"), *store.search(f"tags.identity = '{identity}'")):
        if twin.info.run_id != parent:
            store.client.delete_run(twin.info.run_id)
    store.tag(parent, summary_tags(run))
    store.client.set_terminated(parent, "FAILED" if (run.results["status"] == "failed").any() else "FINISHED")
    return parent


def _by_cell(table: Any) -> dict[int, list[Row]]:
    rows: dict[int, list[Row]] = defaultdict(list)
    for row in records(table):
        rows[row["cell"]].append(row)
    return rows


def summary_tags(run: Run) -> dict[str, str]:
    """All that `history` needs of a run, as JSON in pieces that fit a tag, so that it need not read the children."""
    info, first, metric = run.info, records(run.results)[0], run.info["task"]["metric"]
    columns = ["model", "method", "trained", "settings", "batch_size", *SUMMARY_MEASURES]
    valid = (row | {"quality": row.get(metric)} for row in records(run.results) if row["status"] == "ok")
    terms = hashlib.sha256(json.dumps(protocol(run), sort_keys=True).encode())
    summary = {
        **{key: info.get(key) for key in ("started", "commit", "committed", "ancestors", "dirty")},
        "suite": info["name"],
        "metric": metric,
        "hardware": f"{first['device']}, {first['engine']}, {first['precision']}",
        "protocol": f"{first['samples']} samples, protocol {terms.hexdigest()[:8]}",
        "models": described_models(info, defaults_of(run)),
        "columns": columns,
        "cells": [[row[column] for column in columns] for row in valid],
    }
    text = json.dumps(summary, separators=(",", ":"))
    pieces = (text[start : start + _LONGEST_TAG] for start in range(0, len(text), _LONGEST_TAG))
    return {f"{SUMMARY_TAG}.{number}": piece for number, piece in enumerate(pieces)}


def described_models(info: Row, defaults: Row) -> dict[str, Row]:
    """Random weights are told apart by their config."""

    def weights(model: Row) -> str:
        config = json.dumps(model.get("config"), sort_keys=True)
        return model.get("weights_hash") or hashlib.sha256(config.encode()).hexdigest()

    return {
        name: {"weights": weights(model)[:12], "defaults": defaults.get(name, {})}
        for name, model in info["models"].items()
    }


def _log_cell(
    store: Store, parent: str, child: str | None, started: int, cell: Row, timings: list[Row], power: list[Row]
) -> None:
    cell = dict(cell)
    settings, other_calls, rates = (json.loads(cell.pop(key) or "{}") for key in ("settings", "other_calls", "rates"))
    tags = {"kind": "cell", "cell": cell["cell"], "mlflow.parentRunId": parent, **{key: cell.pop(key) for key in _TAGS}}
    words = [cell["model"], *(f"{key}={value}" for key, value in settings.items()), f"batch={cell['batch_size']}"]
    words += ["(random weights)"] * (cell["trained"] is False) + ["(invalid)"] * (tags["status"] == "invalid")

    numbers = {key: value for key, value in cell.items() if key not in _NUMERIC_PARAMS and type(value) in (int, float)}
    params = {key: value for key, value in cell.items() if key not in numbers}
    metrics = as_metrics(flatten({**numbers, "other_calls": other_calls, "rates": rates}), 0, started)
    for timing in timings:
        metrics += as_metrics({"repeat_seconds": timing["seconds"]}, timing["repeat"], started)
    for sample in power:
        milliseconds = round(sample["seconds"] * 1000)
        metrics += as_metrics({"power_trace_watts": sample["watts"]}, milliseconds, started + milliseconds)

    child = child or store.start(" ".join(words), tags, started)
    store.log(child, {**params, "settings": settings}, metrics)
    store.client.set_terminated(child, "FAILED" if tags["status"] == "failed" else "FINISHED")
