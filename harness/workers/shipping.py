"""The code that a worker needs: the harness, the suite's methods and tasks, and the user's modules that they import."""

import math
import time
from dataclasses import dataclass
from pathlib import Path

from harness.errors import InputError
from harness.suite import registry
from harness.suite.schema import Suite
from harness.suite.sources import digest_of, package_of, read_source, source_paths
from harness.system.common_names import is_ours
from harness.system.held_sources import HELD, hold


@dataclass(frozen=True)
class Code:
    files: dict[str, bytes]  # by path, below a folder that goes on the import path
    paths: dict[str, Path]  # where each of them lies here
    targets: registry.Meanings

    @property
    def digest(self) -> str:
        return digest_of(self.files.values())


def code_for(suite: Suite, methods: list[str]) -> Code:
    tasks = [suite.task, *(model.task for model in suite.models.values() if model.task)]
    names: list[tuple[registry.Kind, str]] = [("method", each) for each in methods]
    names += [("task", each["kind"]) for each in tasks]
    paths = source_paths({"harness", "suites", *(package_of(*each) for each in names)})
    files = {name: read_source(path) for name, path in paths.items()}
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
