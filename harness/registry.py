"""Finds what a suite names: by short name, entry point, `module:Class` or `file.py:Class`."""

import hashlib
import importlib
import importlib.util
import sys
from functools import cache
from importlib.metadata import entry_points
from types import ModuleType
from typing import Any, Literal

from harness.errors import InputError
from harness.schema import unknown

Kind = Literal["method", "task"]
FILE_MODULE_PREFIX = "ncm_bench_plugin_"

_adopted: dict[tuple[Kind, str], str] = {}


def catalog() -> ModuleType:
    """The table of built-in names. It is data to the harness, and needs no installation."""
    return importlib.import_module("suites.catalog")


def names(kind: Kind) -> dict[str, str]:
    installed = {each.name: each.value for each in entry_points(group=f"ncm_bench.{kind}s")}
    return {**catalog().BUILT_IN[kind], **installed}


def target_of(kind: Kind, name: str) -> str:
    """The `module:Class` or `file.py:Class` that `name` stands for."""
    if ":" in name:
        return name
    target = _adopted.get((kind, name)) or catalog().BUILT_IN[kind].get(name.lower()) or names(kind).get(name)
    if target is None:
        raise InputError(unknown(kind, name, list(names(kind))))
    return target


def adopt(targets: dict[tuple[Kind, str], str]) -> None:
    """Take another process's meaning of these names, as a worker must where a plug-in is not installed."""
    _adopted.update(targets)
    for kind, name in targets:
        resolve(kind, name)


@cache
def resolve(kind: Kind, name: str) -> Any:
    source, _, attribute = target_of(kind, name).rpartition(":")
    try:
        return getattr(_import_file(source) if source.endswith(".py") else importlib.import_module(source), attribute)
    except (ImportError, AttributeError, OSError, SyntaxError, ValueError) as error:
        raise InputError(f"{kind} '{name}' cannot be loaded: {error}") from error


@cache
def _import_file(path: str) -> ModuleType:
    """A copy that was sent to a worker is on its import path, under the module's name."""
    name = f"{FILE_MODULE_PREFIX}{hashlib.sha256(path.encode()).hexdigest()[:12]}"
    spec = importlib.util.find_spec(name) or importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
