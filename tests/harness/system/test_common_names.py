"""A user's project with folders that are named as our packages are."""

import importlib
import sys

import pytest
from repositories import write

from harness.suite import registry
from harness.system import common_names

PLUG_IN = """
from baselines.ar import AR
from suites.tasks.my_helper import NAME


class Mine(AR):
    caveat = NAME
"""


@pytest.fixture(autouse=True)
def forgotten():
    yield
    for name in common_names.users_modules():
        del sys.modules[name.removesuffix(".py").replace("/", ".")]


@pytest.mark.parametrize("on_path", [True, False])
def test_a_plug_in_under_our_package_name_loads_and_hides_nothing_of_ours(tmp_path, monkeypatch, on_path):
    name = f"mine_{on_path}"
    files = {f"baselines/{name}.py": PLUG_IN, "suites/tasks/my_helper.py": "NAME = 'the user'"}
    write(files | {"baselines/__init__.py": "", "baselines/ar.py": ""}, tmp_path)
    (monkeypatch.syspath_prepend if on_path else monkeypatch.chdir)(tmp_path)
    method = registry.resolve("method", f"baselines.{name}:Mine")
    assert (method.caveat, method.__base__) == ("the user", registry.resolve("method", "ar"))
    assert common_names.SharedPackages.find_spec("baselines.ar").origin == str(common_names.ROOT / "baselines/ar.py")
    assert common_names.users_modules() == {each: tmp_path / each for each in files}


def test_a_copy_that_was_installed_among_our_files_comes_last(tmp_path, monkeypatch):
    site, project = tmp_path / "site-packages", tmp_path / "project"
    write(dict.fromkeys(["baselines/both.py", "baselines/installed.py", "baselines/ours.py"], "WHERE = 'site'"), site)
    write(dict.fromkeys(["baselines/both.py", "baselines/ours.py"], "WHERE = 'project'"), project)
    monkeypatch.setattr(common_names, "ROOT", site)
    monkeypatch.setattr(common_names, "_installed_files", lambda: {"baselines/ours.py"})
    monkeypatch.setattr(sys, "path", [str(site), str(project), *sys.path])
    found = [importlib.import_module(f"baselines.{name}").WHERE for name in ("both", "installed", "ours")]
    assert found == ["project", "site", "site"]
    del sys.modules["baselines.ours"]
    monkeypatch.undo()
