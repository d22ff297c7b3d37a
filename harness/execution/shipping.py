"""The code that a worker needs: the harness, the suite's methods and tasks, and the user's modules that they import."""

import ast
import hashlib
import site
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from importlib.machinery import EXTENSION_SUFFIXES
from importlib.util import find_spec
from pathlib import Path

from harness import registry
from harness.suite import Suite

_OWN_PACKAGES = ("harness", "suites", "baselines", "ncm")


@dataclass(frozen=True)
class Code:
    files: dict[str, bytes]  # by path, below a folder that goes on the import path
    targets: dict[tuple[registry.Kind, str], str]

    @property
    def digest(self) -> str:
        """Of the contents alone, because a plug-in file's name here follows from where it lies."""
        return hashlib.sha256(
            b"".join(sorted(hashlib.sha256(each).digest() for each in self.files.values()))
        ).hexdigest()


def code_for(suite: Suite, methods: list[str]) -> Code:
    tasks = [suite.task, *(model.task for model in suite.models.values() if model.task)]
    names: list[tuple[registry.Kind, str]] = [("method", each) for each in methods]
    names += [("task", each["kind"]) for each in tasks]
    waiting = {"harness", "suites", *(registry.resolve(*each).__module__.partition(".")[0] for each in names)}
    files, seen = dict[str, bytes](), set(waiting)
    while waiting:
        own = _sources(package := waiting.pop())
        files |= own
        imported = (
            {name for source in own.values() for name in _imports(source)} if package not in _OWN_PACKAGES else set()
        )
        waiting |= set(filter(_must_travel, imported - seen))
        seen |= imported
    return Code(files, {each: registry.target_of(*each) for each in names})


def _imports(source: bytes) -> Iterator[str]:
    with suppress(SyntaxError):
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                yield from (each.name.partition(".")[0] for each in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                yield node.module.partition(".")[0]


def _must_travel(name: str) -> bool:
    """Ours, or one that was never installed, so that other nodes can't be expected to have it."""
    if name in sys.stdlib_module_names or name == "__main__" or not (places := _places(name)):
        return False
    installed = places[0].parent in map(Path, site.getsitepackages()) or any(places[0].parent.glob("*.dist-info"))
    return name in _OWN_PACKAGES or not installed


def _places(name: str) -> list[Path]:
    """The folders of a package, or the file of a module."""
    spec = find_spec(name)
    return [Path(each) for each in (spec and (spec.submodule_search_locations or [spec.origin or ""])) or () if each]


def _sources(name: str) -> dict[str, bytes]:
    """Nothing of a package with compiled parts: its sources alone would hide the node's working copy."""
    files: dict[str, bytes] = {}
    for place in _places(name):
        if any(place.rglob(f"*{EXTENSION_SUFFIXES[-1]}")):
            return {}
        files |= {f"{name}/{path.relative_to(place)}": path.read_bytes() for path in place.rglob("*.py")}
        files |= {f"{name}.py": place.read_bytes()} if place.suffix == ".py" else {}
    return files
