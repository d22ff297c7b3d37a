"""Lets a user's project have folders that are named as our packages are, such as `baselines/` and `suites/`.

Python takes a package from one folder only. Here `baselines.ar` is always ours, and `baselines.mine` is the user's.
"""

import sys
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

ROOT = Path(__file__).parents[2]
PACKAGES = ("harness", "suites", "baselines", "ncm")


class SharedPackages:
    """A finder for `sys.meta_path`."""

    @staticmethod
    def find_spec(name: str, *_: object) -> ModuleSpec | None:
        parents = name.split(".")[:-1]
        if not parents or parents[0] not in PACKAGES:
            return None

        def found_in(*folders: str | Path) -> ModuleSpec | None:
            return PathFinder.find_spec(name, [str(Path(each, *parents).absolute()) for each in folders])

        beside_ours = found_in(ROOT)
        if beside_ours and beside_ours.origin and is_ours(Path(beside_ours.origin)):
            return beside_ours
        return found_in(*(each for each in sys.path if Path(each) != ROOT), Path()) or beside_ours


def is_ours(path: Path) -> bool:
    """In site-packages, a user's `baselines` is installed into the very folder of ours."""
    if not any(path.is_relative_to(ROOT / package) for package in PACKAGES):
        return False
    return not _installed_files() or path.relative_to(ROOT).as_posix() in _installed_files()


def users_modules() -> dict[str, Path]:
    """The files of the loaded modules that have one of our packages' names, by their path below the import path."""
    found = {}
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__file__", None) if name.rpartition(".")[0].partition(".")[0] in PACKAGES else None
        if file and not is_ours(path := Path(file)):
            found[name.replace(".", "/") + ("/__init__.py" if path.stem == "__init__" else path.suffix)] = path
    return found


@cache
def _installed_files() -> frozenset[str]:
    """Empty in a checkout."""
    records = (each.read_text(encoding="utf-8") for each in ROOT.glob("ncm_bench-*.dist-info/RECORD"))
    return frozenset(line.partition(",")[0] for record in records for line in record.splitlines())
