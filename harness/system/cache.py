"""The cache of what is derived from users' files, such as tokenized rows."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable
from pathlib import Path

from harness.errors import InputError


def cache_folder() -> Path:
    if folder := os.environ.get("NCM_BENCH_CACHE"):
        return Path(folder)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ncm-bench"


def cached(kind: str, key: object, build: Callable[[Path], object]) -> Path:
    """The cache's folder for the JSON value `key`. `build` fills it once, and it appears only when whole."""
    from filelock import FileLock

    folder = cache_folder() / kind / hashlib.sha256(json.dumps(key, sort_keys=True).encode()).hexdigest()[:24]
    if folder.exists():
        return folder
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{folder.parent}: {error.strerror}; set NCM_BENCH_CACHE to a writable folder") from None
    with FileLock(folder.with_suffix(".lock")):
        if not folder.exists():
            partial = folder.with_suffix(".partial")
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            build(partial)
            partial.rename(folder)
    return folder
