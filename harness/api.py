"""`harness.run`, for scripts and notebooks.

The work happens in a child process, so the caller's Ray session, environment and torch settings are never touched.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pandas as pd

from harness.errors import ERROR_FILE, InputError, StoppedError
from harness.store.collection import latest_folder, read_contents, run_folders
from harness.store.folder import REPORT_FILE, default_folder, is_unfinished, read_run
from harness.suite.collection import load_collection
from harness.system.common_names import ROOT


def run(
    suite: str | Path | Mapping[str, Any],
    out: str | Path | None = None,
    *,
    set: Mapping[str, Any] | None = None,
    mlflow: bool = True,
    **options: Any,
) -> pd.DataFrame:
    """The table of `results.parquet`, with the run folder in its `attrs["folder"]`. Failed cells are rows of it.

    `suite` is a built-in name, a YAML file or a mapping with a suite's keys. `set` overrides dotted keys of it.
    `options` are those of `ncm-bench run`, as in `samples=64`, `batch_size=[1, 16]`, `models=["a"]` or `local=True`.
    """
    if options.get("dry_run"):
        raise InputError("a dry run has no results; use `ncm-bench run SUITE --dry-run`")
    if not isinstance(options.get("models"), str | None):
        options["models"] = ",".join(options["models"])
    name = suite.get("name", "suite") if isinstance(suite, Mapping) else Path(suite).stem
    with ExitStack() as stack:
        if isinstance(suite, Mapping):  # in the working folder, because a suite's paths start from its file's
            file = stack.enter_context(tempfile.NamedTemporaryFile("w", suffix=".yaml", prefix=".suite-", dir="."))
            Path(file.name).write_text(_yaml({"name": name, **suite}), encoding="utf-8")
            suite = file.name
        if not out and options.get("resume") and (collection := load_collection(str(suite))):
            out = latest_folder(collection.name)
        folder = Path(out or default_folder(name, bool(options.get("resume"))))
        options |= {"out": folder, "no_mlflow": not mlflow, "set": [f"{k}={_yaml(v)}" for k, v in (set or {}).items()]}
        refusal = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="ncm-bench-")), "error.json")
        status, errors = _command(["run", str(suite), *_words(options)], refusal)
        if refusal.exists():
            raise InputError(json.loads(refusal.read_bytes()))
    sys.stderr.write(errors)
    if status not in (0, 1) or not (folder / REPORT_FILE).exists() or is_unfinished(folder):
        raise StoppedError(f"the run in {folder} did not finish; call again with out={str(folder)!r} and resume=True")
    if read_contents(folder):
        results = pd.concat([read_run(own).results.assign(part=own.name) for own in run_folders(folder)])
        results = results.reset_index(drop=True)
    else:
        results = read_run(folder).results
    results.attrs["folder"] = str(folder)
    return results


def _yaml(value: Any) -> str:
    """JSON is YAML 1.2."""
    return json.dumps(value, default=os.fspath, ensure_ascii=False)


def _words(options: Mapping[str, Any]) -> Iterator[str]:
    for name, given in options.items():
        flag = f"--{name.replace('_', '-')}"
        for value in given if isinstance(given, list | tuple) else [given]:
            if value is not None and value is not False:
                yield flag if value is True else f"{flag}={value}"


def _command(words: list[str], refusal: Path) -> tuple[int, str]:
    """Its status and its standard error. Its output goes to `sys.stdout`, which a notebook shows."""
    # Our own folder comes first, ahead of any `reports` or `suites` package of the caller's.
    path = os.pathsep.join([str(ROOT), *(str(Path(each).absolute()) for each in sys.path)])
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    variables = {"PYTHONPATH": path, "PYTHONUNBUFFERED": "1", "PYTHONIOENCODING": encoding, ERROR_FILE: str(refusal)}
    options: dict[str, Any] = {"env": os.environ | variables, "encoding": encoding}
    with tempfile.TemporaryFile("w+", encoding=encoding, errors="replace") as errors:
        program = [sys.executable, str(ROOT / "bench.py"), *words]
        with subprocess.Popen(program, stdout=subprocess.PIPE, stderr=errors, **options) as child:
            try:
                sys.stdout.writelines(child.stdout or ())
            except BaseException:
                child.terminate()
                child.wait()
                raise
        errors.seek(0)
        return child.returncode, errors.read()
