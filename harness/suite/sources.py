"""The source files behind a name in a suite: its package, and the user's modules that the package imports."""

import ast
import hashlib
import math
import site
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from importlib.machinery import EXTENSION_SUFFIXES
from importlib.util import find_spec
from pathlib import Path

from harness.errors import InputError
from harness.suite import registry
from harness.suite.schema import Suite
from harness.system.common_names import PACKAGES, is_ours, users_modules
from harness.system.held_sources import HELD, hold


@dataclass(frozen=True)
class Code:
    files: dict[str, bytes]  # by path, below a folder that goes on the import path
    paths: dict[str, Path]  # where each of them lies here
    targets: registry.Meanings

    @property
    def digest(self) -> str:
        return _digest(self.files.values())


def code_for(suite: Suite, methods: list[str]) -> Code:
    tasks = [suite.task, *(model.task for model in suite.models.values() if model.task)]
    names: list[tuple[registry.Kind, str]] = [("method", each) for each in methods]
    names += [("task", each["kind"]) for each in tasks]
    paths = _paths({"harness", "suites", *(_package(*each) for each in names)})
    files = {name: _read(path) for name, path in paths.items()}
    users = {str(paths[name]): source for name, source in files.items() if not is_ours(paths[name])}
    return Code(files, paths, registry.Meanings({each: registry.target_of(*each) for each in names}, users))


def held_code(suite: Suite, methods: list[str]) -> Code:
    """The code for a job. From here on, this process and its workers load the user's files as they are now."""
    code = code_for(suite, methods)
    for path in code.targets.sources.keys() - HELD.keys():
        if registry.loading_since.get(path, math.inf) < Path(path).stat().st_mtime <= time.time():
            raise InputError(f"{path} was edited while it was being loaded; give the command again")
    hold(code.targets.sources)
    return code


def method_digest(method: str) -> str:
    """Of the method's package, and of the user's modules that it imports."""
    return _digest(map(_read, _paths({_package("method", method)}).values()))


def _digest(sources: Iterable[bytes]) -> str:
    """Of the contents alone, because a plug-in file's name here follows from where it lies."""
    return hashlib.sha256(b"".join(sorted(hashlib.sha256(each).digest() for each in sources))).hexdigest()


def _package(kind: registry.Kind, name: str) -> str:
    return registry.resolve(kind, name).__module__.partition(".")[0]


def _read(path: Path) -> bytes:
    return HELD.get(str(path)) or path.read_bytes()


def _paths(packages: set[str]) -> dict[str, Path]:
    """With the user's modules that those import, and the user's modules that lie under our packages' names."""
    paths, seen, found = dict[str, Path](), set(packages), users_modules()
    for package in packages:
        found |= _sources(package)
    while found:
        paths |= found
        imported = {name for path in found.values() if not is_ours(path) for name in _imports(_read(path))} - seen
        seen |= imported
        found = {name: path for each in filter(_must_travel, imported) for name, path in _sources(each).items()}
    return paths


def _imports(source: bytes) -> Iterator[str]:
    with suppress(SyntaxError):
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                yield from (each.name.partition(".")[0] for each in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                yield node.module.partition(".")[0]


def _must_travel(name: str) -> bool:
    """Ours, or one that was never installed, so that other nodes can't be expected to have it."""
    if name in sys.stdlib_module_names or name == "__main__" or not (locations := _locations(name)):
        return False
    installed = locations[0].parent in map(Path, site.getsitepackages()) or any(locations[0].parent.glob("*.dist-info"))
    return name in PACKAGES or not installed


def _locations(name: str) -> list[Path]:
    """The folders of a package, or the file of a module."""
    spec = find_spec(name)
    return [Path(each) for each in (spec and (spec.submodule_search_locations or [spec.origin or ""])) or () if each]


def _sources(name: str) -> dict[str, Path]:
    """Nothing of a package with compiled parts: its sources alone would hide the node's working copy."""
    paths: dict[str, Path] = {}
    for location in _locations(name):
        if any(location.rglob(f"*{EXTENSION_SUFFIXES[-1]}")):
            return {}
        paths |= {f"{name}/{path.relative_to(location)}": path for path in location.rglob("*.py")}
        paths |= {f"{name}.py": location} if location.suffix == ".py" else {}
    return paths
