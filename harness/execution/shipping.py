"""The code that a worker needs: the harness, the suite's methods and tasks, and the user's modules that they import."""

import hashlib
import site
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from harness import registry
from harness.suite import Suite

_OWN_PACKAGES = ("harness", "suites", "baselines", "ncm")


@dataclass(frozen=True)
class Code:
    files: dict[str, bytes]  # by path, below a folder that goes on the import path
    targets: dict[tuple[registry.Kind, str], str]
    digest: str  # of the harness's own sources and of the modules that define the methods and tasks


def code_for(suite: Suite, methods: list[str]) -> Code:
    tasks = [suite.task, *(model.task for model in suite.models.values() if model.task)]
    names: list[tuple[registry.Kind, str]] = [("method", each) for each in methods]
    names += [("task", each["kind"]) for each in tasks]
    defining = {registry.resolve(kind, name).__module__.partition(".")[0] for kind, name in names}
    files = _sources({*defining, "harness", "suites"})
    digest = hashlib.sha256(b"".join(sorted(hashlib.sha256(each).digest() for each in files.values()))).hexdigest()
    others = {name for name, module in list(sys.modules.items()) if "." not in name and _is_users(name, module)}
    return Code(_sources(others) | files, {each: registry.target_of(*each) for each in names}, digest)


def _is_users(name: str, module: ModuleType | None) -> bool:
    """Imported from outside the environment, so that other nodes can't be expected to have it."""
    places = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    path = getattr(module, "__file__", None) or next(iter(getattr(module, "__path__", ())), None)
    if not path or name.startswith("__") or name in sys.stdlib_module_names:
        return False
    return name in _OWN_PACKAGES or not any(map(Path(path).is_relative_to, places))


def _sources(names: set[str]) -> dict[str, bytes]:
    files: dict[str, bytes] = {}
    for name in names & sys.modules.keys():
        module = sys.modules[name]
        for folder in map(Path, getattr(module, "__path__", ())):
            files |= {f"{name}/{path.relative_to(folder)}": path.read_bytes() for path in folder.rglob("*.py")}
        if not hasattr(module, "__path__") and str(module.__file__).endswith(".py"):
            files[f"{name}.py"] = Path(str(module.__file__)).read_bytes()
    return files
