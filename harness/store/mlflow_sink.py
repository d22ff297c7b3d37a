"""Mirrors run folders and training curves into MLflow. The run folder stays the record."""

import hashlib
import itertools
import json
import logging
import math
import os
import re
import shlex
import sys
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self
from urllib.parse import unquote, urlsplit

from filelock import FileLock

from harness.errors import InputError
from harness.store.atomic import atomic_path
from harness.store.folder import (
    FIGURES_FOLDER,
    RECORD_FILES,
    REPORT_FILE,
    SUMMARY_MEASURES,
    TABLES_FOLDER,
    Row,
    Run,
    read_run,
    records,
)
from harness.store.protocol import protocol

# MLflow reads some of these as it is imported.
os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", MLFLOW_DISABLE_AGENT_HINT="1")
os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "ERROR")
os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")  # the default waits four minutes for a dead server
os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "15")

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag
from mlflow.exceptions import MlflowException
from sqlalchemy import URL, make_url

FLUSH_SECONDS = 15.0
PATIENCE_SECONDS, _PATIENCE_FOR_A_CELL = 20.0, 0.2  # with a server, at the end of a run
_PAGE = 1000
SUMMARY_TAG = "summary"
_LONGEST_TAG = 5000  # on older servers
_ADVICE = "Set MLFLOW_TRACKING_URI to a store that works, or pass --no-mlflow."
_NUMERIC_PARAMS = ("cell", "batch_size", "samples", "seeds", "trained", "heat")
_TAGS = ("status", "reason", "warning")
_SECONDS_TO_CLOSE_CURVES = 2  # after Ctrl-C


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
    later = f"To upload it later: {sync_command(folder)}"
    with _explained(f"The run itself is safe in {folder}. ", advice=later), one_at_a_time:
        store = _Store(run.info["name"])
        parents = store.search(f"tags.identity = '{run.identity}'")
        whole = next((each for each in parents if each.info.status != "RUNNING"), None)
        if whole:
            return Logged(whole.info.run_id, store.ui_command)
        return Logged(_upload(store, run, folder, parents[0].info.run_id if parents else None), store.ui_command)


def log_run_or_give_up(folder: Path, cells: int) -> Logged:
    """A server that is too slow is left for `sync`. A local database is waited for."""
    if _location()[1]:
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


def sync_command(folder: Path) -> str:
    return f"ncm-bench sync {shlex.quote(str(folder))}"


def _upload(store: "_Store", run: Run, folder: Path, parent: str | None) -> str:
    """Every step can be repeated. The parent ends last, so one that is still running is one that was cut short."""
    info, identity = run.info, run.identity
    started = round(datetime.fromisoformat(info["started"]).timestamp() * 1000)
    tags = {"kind": "run", "suite": info["name"], "folder": folder.resolve(), "identity": identity}
    parent = parent or store.start(folder.resolve().name, tags | {"mlflow.source.git.commit": info["commit"]}, started)
    # Few, because `history` reads every parameter of every run. run.json has the rest.
    described = {"task": info["task"]["name"], "executor": info["executor"], "dirty": info["dirty"]}
    store.log(parent, described | {"torch": info["versions"].get("torch")}, [])
    for name in (*RECORD_FILES, REPORT_FILE):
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
    store.client.log_batch(parent, tags=[RunTag(*each) for each in summary_tags(run).items()], synchronous=True)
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
        **{key: info.get(key) for key in ("started", "commit", "committed", "dirty")},
        "suite": info["name"],
        "metric": metric,
        "hardware": f"{first['device']}, {first['engine']}, {first['precision']}",
        "protocol": f"{first['samples']} samples, protocol {terms.hexdigest()[:8]}",
        "columns": columns,
        "cells": [[row[column] for column in columns] for row in valid],
    }
    text = json.dumps(summary, separators=(",", ":"))
    pieces = (text[start : start + _LONGEST_TAG] for start in range(0, len(text), _LONGEST_TAG))
    return {f"{SUMMARY_TAG}.{number}": piece for number, piece in enumerate(pieces)}


@contextmanager
def existing_store() -> Iterator[Any]:
    """A client for reading, which creates no database."""
    with _explained(doing="read", advice="Check the run's id and MLFLOW_TRACKING_URI."):
        uri, database = _location()
        if database and not database.exists():
            raise InputError(
                f"there is no MLflow database at {database}; run a suite first, or set MLFLOW_TRACKING_URI"
            )
        yield MlflowClient(uri)


def paged(search: Callable[..., Any]) -> Iterator[Any]:
    page = search(max_results=_PAGE)
    yield from page
    while page.token:
        yield from (page := search(max_results=_PAGE, page_token=page.token))


def _location() -> tuple[str, Path | None]:
    """The store's address, and its file if it is SQLite."""
    uri = os.environ.get("MLFLOW_TRACKING_URI") or "sqlite:///mlflow.db"
    if not uri.startswith("sqlite:"):
        return uri, None
    database = Path(make_url(uri).database or "").resolve()
    return _sqlite_uri(database), database


def _log_cell(
    store: "_Store",
    parent: str,
    child: str | None,
    started: int,
    cell: dict[str, Any],
    timings: list[Row],
    power: list[Row],
) -> None:
    settings, other_calls, rates = (json.loads(cell.pop(key) or "{}") for key in ("settings", "other_calls", "rates"))
    tags = {"kind": "cell", "cell": cell["cell"], "mlflow.parentRunId": parent, **{key: cell.pop(key) for key in _TAGS}}
    words = [cell["model"], *(f"{key}={value}" for key, value in settings.items()), f"batch={cell['batch_size']}"]
    words += ["(random weights)"] * (cell["trained"] is False) + ["(invalid)"] * (tags["status"] == "invalid")

    numbers = {key: value for key, value in cell.items() if key not in _NUMERIC_PARAMS and type(value) in (int, float)}
    params = {key: value for key, value in cell.items() if key not in numbers}
    metrics = _metrics(_flatten({**numbers, "other_calls": other_calls, "rates": rates}), 0, started)
    for timing in timings:
        metrics += _metrics({"repeat_seconds": timing["seconds"]}, timing["repeat"], started)
    for sample in power:
        milliseconds = round(sample["seconds"] * 1000)
        metrics += _metrics({"power_trace_watts": sample["watts"]}, milliseconds, started + milliseconds)

    child = child or store.start(" ".join(words), tags, started)
    store.log(child, {**params, "settings": settings}, metrics)
    store.client.set_terminated(child, "FAILED" if tags["status"] == "failed" else "FINISHED")


class TrainingLog:
    """One model's training curves. `log` only queues; a thread writes, so a slow or lost store never stops training."""

    def __init__(self, suite: str, model: str, params: dict[str, Any]) -> None:
        with _explained():
            self._store = _Store(suite)
            self._run = self._store.start(f"train {model}", {"kind": "training", "model": model}, _now())
            self._store.log(self._run, params, [])
        self.ui_command = self._store.ui_command
        self._queue: list[tuple[dict[str, float], int, int]] = []
        self._stop = threading.Event()
        self._writer = threading.Thread(target=self._write_until_stopped, daemon=True)

    def __enter__(self) -> Self:
        self._writer.start()
        return self

    def log(self, step: int, metrics: dict[str, float]) -> None:
        self._queue.append((dict(metrics), step, _now()))

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        interrupted = kind is not None and issubclass(kind, KeyboardInterrupt)
        self._status = "FINISHED" if kind is None else "KILLED" if interrupted else "FAILED"
        self._stop.set()
        self._writer.join(_SECONDS_TO_CLOSE_CURVES if interrupted else PATIENCE_SECONDS)

    def _write_until_stopped(self) -> None:
        while not self._stop.wait(FLUSH_SECONDS):
            with suppress(Exception):  # the points stay queued for the next try
                self._flush()
        try:
            self._flush()
            self._store.client.set_terminated(self._run, self._status)
        except Exception as error:
            logging.getLogger(__name__).warning("MLflow lacks the end of the training curves: %s", _public(str(error)))

    def _flush(self) -> None:
        points = self._queue[:]
        if points:
            self._store.log(self._run, {}, [metric for point in points for metric in _metrics(*point)])
            del self._queue[: len(points)]


class _Store:
    """One suite's experiment, in the store that MLFLOW_TRACKING_URI names or else in ./mlflow.db."""

    def __init__(self, suite: str) -> None:
        uri, database = _location()
        if database:
            database.parent.mkdir(parents=True, exist_ok=True)
            # Processes that create the database, or an experiment in it, at the same time crash.
            with FileLock(f"{database}.lock"):
                if not database.exists():
                    with atomic_path(database) as path:  # a kill would otherwise leave half of the tables
                        MlflowClient(_sqlite_uri(path))
                self.client = MlflowClient(uri)
                self._experiment = self._open_experiment(suite, (database.parent / "mlartifacts").as_uri())
            self.ui_command = _ui_command(shlex.quote(uri))
        else:
            self.client = MlflowClient(uri)
            self._experiment = self._open_experiment(suite, None)
            if urlsplit(uri).scheme in ("http", "https"):
                self.ui_command = f"{_public(uri).rstrip('/')}/#/experiments/{self._experiment}"
            else:
                self.ui_command = _ui_command('"$MLFLOW_TRACKING_URI"')  # unexpanded, as it may hold a password

    def _open_experiment(self, suite: str, artifacts: str | None) -> str:
        # A deleted experiment keeps its name and takes no runs; restoring it would bring back what the user deleted.
        name = suite
        for number in itertools.count(2):
            found = self.client.get_experiment_by_name(name)
            if found is None or found.lifecycle_stage == "active":
                break
            name = f"{suite} ({number})"
        if found is not None:
            return found.experiment_id
        try:
            return self.client.create_experiment(name, artifacts)
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":  # another client of the server was quicker
                raise
            return self.client.get_experiment_by_name(name).experiment_id

    def search(self, condition: str) -> list[Any]:
        return list(paged(partial(self.client.search_runs, [self._experiment], condition)))

    def start(self, name: str, tags: Mapping[str, Any], started: int) -> str:
        texts = {key: str(value) for key, value in _flatten(tags).items()}
        return self.client.create_run(self._experiment, started, texts, name).info.run_id

    def log(self, run: str, params: Mapping[str, Any], metrics: list[Metric]) -> None:
        texts = [Param(_key(key), str(value)) for key, value in _flatten(params).items()]
        self.client.log_batch(run, metrics, texts, synchronous=True)


@contextmanager
def _explained(comfort: str = "", doing: str = "log to", advice: str = _ADVICE) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # each database driver and artifact store has errors of its own
        place = os.environ.get("MLFLOW_TRACKING_URI") or "./mlflow.db"
        cause = str(error).partition("\n")[0]
        raise InputError(_public(f"MLflow cannot {doing} {place} ({cause}). {comfort}{advice}")) from None


def _ui_command(store: str) -> str:
    # The job runner and the model catalogue serve features that we don't use; the catalogue is a download.
    settings = "MLFLOW_DISABLE_TELEMETRY=true MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false MLFLOW_MODEL_CATALOG_URI="
    program = f"{shlex.quote(sys.executable)} -m mlflow ui"
    return f"env {settings} {program} --backend-store-uri {store} --host 127.0.0.1 --workers 1"


def _sqlite_uri(database: Path) -> str:
    return URL.create("sqlite", database=str(database)).render_as_string()


def _public(text: str) -> str:
    """`text` without the tracking URI's secrets, wherever they stand, and without any URL's user and password."""
    uri = os.environ.get("MLFLOW_TRACKING_URI", "")
    login, query = uri.partition("://")[2].rpartition("@")[0], uri.rpartition("@")[2].partition("?")[2]
    text = text.replace(f"{login}@", "") if login else text
    text = text.replace(f"?{query}", "") if query else text
    # A library that can't parse a password quotes it in pieces.
    secrets = [*re.split(r"[:/?#@]", login.partition(":")[2] or login), *re.findall(r"=([^&]+)", query)]
    for secret in sorted({form for each in secrets for form in (each, unquote(each))}, key=len, reverse=True):
        text = text.replace(secret, "***") if len(secret) > 3 else text
    return re.sub(r"(?<=://)[^/\s]*@", "", text)


def _flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested keys joined by dots, and nulls left out."""
    flat = {}
    for key, value in values.items():
        if isinstance(value, Mapping):
            flat.update(_flatten(value, f"{prefix}{key}."))
        elif value is not None:
            flat[f"{prefix}{key}"] = value
    return flat


def _key(name: str) -> str:
    """`name` in the characters that MLflow allows."""
    return re.sub(r"[^\w .:/-]|(?<!\w)/|/(?!\w)|^\.", "_", name)[:250]


def _metrics(values: Mapping[str, float], step: int, timestamp: int) -> list[Metric]:
    # MLflow would store an infinity as the finite 1.8e308.
    return [
        Metric(_key(key), float(value) if math.isfinite(value) else math.nan, timestamp, int(step))
        for key, value in values.items()
    ]


def _now() -> int:
    return round(time.time() * 1000)
