"""Whether a side of `compare --git` runs its revision's code. Code that both sides load always comes out unchanged."""

import site
import sys
import sysconfig
from pathlib import Path
from types import ModuleType

from harness.errors import InputError
from harness.runner.plan import Plan
from harness.suite import registry
from harness.system.git import git, repository


def check_own_code(plan: Plan, working_tree: Path) -> None:
    """For a process that runs in a revision's checkout, into which the untracked files of `working_tree` are linked."""
    tree, plug_ins = repository(), _plug_ins(plan)
    folders = (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())
    libraries = [Path(each).resolve() for each in folders]
    for module in list(sys.modules.values()):
        file = Path(getattr(module, "__dict__", {}).get("__file__") or "")
        if not file.is_absolute() or (real := file.resolve()).is_relative_to(tree):
            continue
        if real.is_relative_to(working_tree) and not any(map(real.is_relative_to, libraries)):
            linked = not file.is_relative_to(working_tree) or file.is_relative_to(tree)
            _check_untracked(real.relative_to(working_tree), linked, working_tree, module in plug_ins)
        elif module in plug_ins and not module.__name__.startswith(registry.FILE_MODULE_PREFIX):
            _check_not_hidden(module.__name__, real, tree)


def _plug_ins(plan: Plan) -> list[ModuleType]:
    """The modules that define the run's methods and tasks, where those are not built in."""
    tasks = [plan.suite.task, *(model.task for model in plan.suite.models.values() if model.task)]
    names: list[tuple[registry.Kind, str]] = [("task", task["kind"]) for task in tasks]
    names += [("method", each.checkpoint.method) for each in plan.models.values()]
    own = [(kind, name) for kind, name in names if name.lower() not in registry.catalog().BUILT_IN[kind]]
    return [sys.modules[registry.resolve(*each).__module__] for each in own]


def _check_untracked(path: Path, linked: bool, working_tree: Path, is_plug_in: bool) -> None:
    """Code that git ignores, such as a generated version file, is taken for a library unless it is the plug-in."""
    if not linked:
        raise InputError(
            f"{path} comes from the working tree, not from the revision; commit it, and name it by a relative path"
        )
    if is_plug_in or git(working_tree, "ls-files", "--others", "--exclude-standard", "--", f":(literal){path}"):
        raise InputError(
            f"git does not track {path}, so both sides would run the same file; commit the version to compare with. "
            "If it is meant to be the same on both sides, keep it outside the repository"
        )


def _check_not_hidden(module: str, file: Path, tree: Path) -> None:
    """As when the project is installed, and the revision has its package in a folder that is not on the import path."""
    ending = "/".join(file.parts[-(module.count(".") + 1 + (file.stem == "__init__")) :])
    if own := git(tree, "ls-files", "-z", f":(glob)**/{ending}").decode().partition("\0")[0]:
        raise InputError(
            f"{module} comes from {file}, not from the revision's {own}; "
            f"put the folder that holds its package on PYTHONPATH, or name the plug-in by its file, as {own}:CLASS"
        )
