"""The one client of MLflow: where the store is, which keys it takes, and how its errors read."""

import hashlib
import itertools
import math
import os
import re
import shlex
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from filelock import FileLock

from harness.errors import InputError
from harness.system.atomic import atomic_path
from harness.system.user import user_name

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

_PAGE = 1000
_SCHEME = re.compile(r"^[a-zA-Z][\w+.-]*:/+")
_SERVER = r"[^/]*@|.*:.*@|[^/]+:\d+([/?]|$)"  # a login, or a host with its port
_ADVICE = "Set MLFLOW_TRACKING_URI to a store that works, or pass --no-mlflow."
_LONGEST_KEY = 250
_RUNS_PAGE = "runs?workflowType=machine_learning"  # the default pages hide descriptions and metrics


class Store:
    """One suite's experiment, or the one that MLflow's variables name. The store is ./mlflow.db by default."""

    def __init__(self, suite: str) -> None:
        uri, database = location()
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
                self.ui_command = f"{public(uri).rstrip('/')}/#/experiments/{self._experiment}/{_RUNS_PAGE}"
            else:
                self.ui_command = _ui_command('"$MLFLOW_TRACKING_URI"')  # unexpanded, as it may hold a password

    def _open_experiment(self, suite: str, artifacts: str | None) -> str:
        # A deleted experiment keeps its name and takes no runs; restoring it would bring back what the user deleted.
        name = wanted = chosen_experiment(self.client) or suite
        for number in itertools.count(2):
            found = self.client.get_experiment_by_name(name)
            if found is None or found.lifecycle_stage == "active":
                break
            name = f"{wanted} ({number})"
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
        texts = {key: str(value) for key, value in flatten(tags).items()}
        return self.client.create_run(self._experiment, started, texts, name).info.run_id

    def tag(self, run: str, tags: Mapping[str, str]) -> None:
        self.client.log_batch(run, tags=[RunTag(*each) for each in tags.items()], synchronous=True)

    def log(self, run: str, params: Mapping[str, Any], metrics: list[Metric]) -> None:
        texts = [Param(key, str(value)) for key, value in with_allowed_keys(flatten(params)).items()]
        self.client.log_batch(run, metrics, texts, synchronous=True)


def chosen_experiment(client: Any) -> str | None:
    """Its name. MLflow's own client leaves these variables to its caller."""
    name, number = (os.environ.get(f"MLFLOW_EXPERIMENT_{each}") for each in ("NAME", "ID"))
    return name or (client.get_experiment(number).name if number else None)


@contextmanager
def explained(comfort: str = "", doing: str = "log to", advice: str = _ADVICE) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # each database driver and artifact store has errors of its own
        where = os.environ.get("MLFLOW_TRACKING_URI") or "./mlflow.db"
        cause = str(error).partition("\n")[0]
        raise InputError(public(f"MLflow cannot {doing} {where} ({cause}). {comfort}{advice}")) from None


def _ui_command(store: str) -> str:
    # The job runner and the model catalogue serve features that we don't use; the catalogue is a download.
    settings = "MLFLOW_DISABLE_TELEMETRY=true MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false MLFLOW_MODEL_CATALOG_URI="
    program = f"{shlex.quote(sys.executable)} -m mlflow ui"
    return f"env {settings} {program} --backend-store-uri {store} --host 127.0.0.1 --workers 1"


def _sqlite_uri(database: Path) -> str:
    return URL.create("sqlite", database=str(database)).render_as_string()


def public(text: str) -> str:
    """`text` without the tracking URI's secrets, wherever they stand, and without any URL's user and password."""
    uri = os.environ.get("MLFLOW_TRACKING_URI", "")
    login, query = _SCHEME.sub("", uri).rpartition("@")[0], uri.rpartition("@")[2].partition("?")[2]
    text = text.replace(f"{login}@", "") if login else text
    text = text.replace(f"?{query}", "") if query else text
    # A library that can't parse a password quotes it in pieces.
    secrets = [*re.split(r"[:/?#@]", login.partition(":")[2] or login), *re.findall(r"=([^&]+)", query)]
    for secret in sorted({form for each in secrets for form in (each, unquote(each))}, key=len, reverse=True):
        text = text.replace(secret, "***") if len(secret) > 3 else text
    return re.sub(r"(?<=://)[^/\s]*@", "", text)


def as_metrics(values: Mapping[str, float], step: int, timestamp: int) -> list[Metric]:
    # MLflow would store an infinity as the finite 1.8e308.
    return [
        Metric(key, float(value) if math.isfinite(value) else math.nan, timestamp, int(step))
        for key, value in with_allowed_keys(values).items()
    ]


def series_as_metrics(series: Mapping[str, Mapping[int, float]], timestamp: int) -> list[Metric]:
    return [
        metric
        for key, points in with_allowed_keys(series).items()
        for step, value in points.items()
        for metric in as_metrics({key: value}, step, timestamp)
    ]


def origin_tags(info: Mapping[str, Any], parent: str | None = None) -> dict[str, str | None]:
    """For a run with this `run.json`. Where that names no user, it is whoever uploads it."""
    source = {"mlflow.source.name": "ncm-bench", "mlflow.source.git.commit": info["commit"]}  # shown only together
    return source | {"mlflow.user": info.get("user") or user_name(), "mlflow.parentRunId": parent}


@contextmanager
def existing_store() -> Iterator[Any]:
    """A client for reading, which creates no database."""
    with explained(doing="read", advice="Check the run's id and MLFLOW_TRACKING_URI."):
        uri, database = location()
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


def location() -> tuple[str, Path | None]:
    """The store's address, and its file if it is SQLite."""
    uri = os.environ.get("MLFLOW_TRACKING_URI") or "sqlite:///mlflow.db"
    if not _SCHEME.match(uri) and re.match(_SERVER, uri):  # MLflow would take it for a folder
        raise ValueError("the address has no scheme; put http:// or https:// before it")
    if not uri.startswith("sqlite:"):
        return uri, None
    database = Path(make_url(uri).database or "").resolve()
    return _sqlite_uri(database), database


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested keys joined by dots, and nulls left out."""
    flat = {}
    for key, value in values.items():
        if isinstance(value, Mapping):
            flat.update(flatten(value, f"{prefix}{key}."))
        elif value is not None:
            flat[f"{prefix}{key}"] = value
    return flat


def with_allowed_keys(values: Mapping[str, Any]) -> dict[str, Any]:
    """A key that is too long, or that would equal another, ends in a hash of its name."""
    keys = {name: re.sub(r"[^\w .:/-]|(?<!\w)/|/(?!\w)|^\.", "_", name) for name in values}
    uses = Counter(keys.values())
    for name, key in keys.items():
        if len(key) > _LONGEST_KEY or (uses[key] > 1 and key != name):
            ending = f"_{hashlib.sha256(name.encode()).hexdigest()[:8]}"
            keys[name] = key[: _LONGEST_KEY - len(ending)] + ending
    return {keys[name]: value for name, value in values.items()}
