"""Finds what a suite names: by short name, entry point, `module:Class` or `file.py:Class`."""

import hashlib
import importlib
import importlib.util
import sys
import sysconfig
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import Any, Literal, NamedTuple

from harness.errors import InputError
from harness.schema import unknown
from harness.system.common_names import is_ours
from harness.system.held_sources import HELD, HeldLoader, hold

Kind = Literal["method", "task", "importer"]
FILE_MODULE_PREFIX = "ncm_bench_plugin_"

_LIBRARIES = tuple(map(sysconfig.get_path, ("stdlib", "purelib")))

loading_since: dict[str, float] = {}  # for each file that a name's import loaded, when that import began
_adopted: dict[tuple[Kind, str], str] = {}
_files: dict[str, ModuleType] = {}


class Meanings(NamedTuple):
    targets: dict[tuple[Kind, str], str]
    sources: dict[str, bytes]  # the user's files, by path


def catalog() -> ModuleType:
    """The table of built-in names. It is data to the harness, and needs no installation."""
    return importlib.import_module("suites.catalog")


def names(kind: Kind) -> dict[str, str]:
    installed = {each.name: each.value for each in entry_points(group=f"ncm_bench.{kind}s")}
    return {**catalog().BUILT_IN[kind], **installed}


def target_of(kind: Kind, name: str) -> str:
    """The `module:Class` or `file.py:Class` that `name` stands for."""
    if ":" in name:
        source, _, attribute = name.rpartition(":")
        source = str(Path(source).absolute()) if source.endswith(".py") else source
        return _adopted.get((kind, name)) or f"{source}:{attribute}"
    target = _adopted.get((kind, name)) or catalog().BUILT_IN[kind].get(name.lower()) or names(kind).get(name)
    if target is None:
        raise InputError(unknown(kind, name, list(names(kind))))
    return target


def adopt(meanings: Meanings) -> None:
    """Take another process's meaning of these names, as a worker must where a plug-in is not installed."""
    _adopted.update(meanings.targets)
    hold(meanings.sources)
    for kind, name in meanings.targets:
        resolve(kind, name)


@cache
def resolve(kind: Kind, name: str) -> Any:
    source, _, attribute = target_of(kind, name).rpartition(":")
    began, before = time.time(), set(sys.modules)
    with faults_reported(f"{kind} '{name}' cannot be loaded"):
        found = getattr(_import_file(source) if source.endswith(".py") else importlib.import_module(source), attribute)
    loaded = (getattr(sys.modules[each], "__dict__", {}).get("__file__") for each in sys.modules.keys() - before)
    loading_since.update(dict.fromkeys(filter(None, loaded), began))
    return found


@contextmanager
def faults_reported(what: str, wherever_raised: bool = True) -> Iterator[None]:
    """A fault in a plug-in is bad input. The message gives the last line of the user's code that it passed.

    Without `wherever_raised`, a fault that passed none is our own, and keeps its traceback.
    """
    try:
        yield
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        frames = [each for each in traceback.extract_tb(error.__traceback__) if _is_users(each.filename)]
        if not (frames or wherever_raised):
            raise
        where = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
        raise InputError(f"{what}: {type(error).__name__}: {error}{where}") from error


def _is_users(file: str) -> bool:
    return not (file.startswith(_LIBRARIES) or is_ours(Path(file))) and Path(file).is_file()


def forget_edited_files() -> None:
    """So that a process that begins a second job loads each plug-in file as it is now."""
    for path, source in list(HELD.items()):
        if not Path(path).is_file() or Path(path).read_bytes() != source:
            del HELD[path]
            _files.pop(path, None)
            resolve.cache_clear()


def _import_file(path: str) -> ModuleType:
    """A copy that was sent to a worker is on its import path, under the module's name."""
    if path not in _files:
        name = f"{FILE_MODULE_PREFIX}{hashlib.sha256(path.encode()).hexdigest()[:12]}"
        sys.modules.pop(name, None)
        if (spec := importlib.util.find_spec(name)) is None:
            hold({path: HELD.get(path) or Path(path).read_bytes()})
            spec = importlib.util.spec_from_file_location(name, path, loader=HeldLoader(name, path))
        assert spec is not None and spec.loader is not None
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        _files[path] = module
    return _files[path]
