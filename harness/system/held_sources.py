"""Source files as they were at launch. Later imports use these, so an edit can't change what a run measures."""

import sys
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import CodeType
from typing import Any

HELD: dict[str, bytes] = {}  # by path


def hold(sources: dict[str, bytes]) -> None:
    HELD.update(sources)
    if sources and _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)


class HeldLoader(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(HELD[self.path], self.path)


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        others = (finder.find_spec(name, path, target) for finder in sys.meta_path if finder is not _Finder)
        spec = next(filter(None, others), None)
        if spec and spec.origin in HELD:
            spec.loader = HeldLoader(name, spec.origin)
        return spec
