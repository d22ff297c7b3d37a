"""The benchmark harness. It knows no method and no task by name."""

import sys
from importlib import import_module
from typing import Any

from harness.system.common_names import SharedPackages

sys.meta_path.insert(0, SharedPackages())

# Imported on first use, so that the command line starts at once.
_PUBLIC = {
    "run": "harness.api",
    "compare": "harness.gate.api",
    "history": "harness.gate.api",
    "compare_revisions": "harness.gate.revisions",
}


def __getattr__(name: str) -> Any:
    if name not in _PUBLIC:
        raise AttributeError(f"module 'harness' has no attribute '{name}'")
    return getattr(import_module(_PUBLIC[name]), name)
