"""A run's record is of the code and the text that it really used."""

import importlib
import subprocess
import sys
from io import StringIO
from pathlib import Path

import pytest
from commands import write_suite
from rich.console import Console

from harness.errors import InputError
from harness.runner.plan import make_plan
from harness.runner.provenance import describe_run
from harness.suite import registry
from harness.suite.file import load_suite
from harness.system import held_sources
from harness.train.job import train_suite
from suites.tasks.texts import Texts

PLUG_IN = "from baselines.ar import AR\n\nclass Mine(AR):\n    edition = 1\n"
NETWORK = {"depth": 1, "width": 8, "heads": 2}


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("own_helper", None)


def plan_with(source):
    Path("mine.py").write_text(source)
    model = {"method": "mine.py:Mine", "weights": "random"}
    return make_plan(load_suite(str(write_suite(Path(), {"mine": model}, network=NETWORK))))


def test_a_worker_loads_the_code_that_was_hashed(monkeypatch):
    Path("own_helper.py").write_text("edition = 1")
    plan = plan_with(PLUG_IN + "\n    def later(self):\n        import own_helper\n")
    hashed = describe_run(plan)["code_hash"]
    for path in map(Path, ["mine.py", "own_helper.py"]):
        path.write_text(path.read_text().replace("= 1", "= 22"))
    monkeypatch.setattr(registry, "_files", {})  # as in a worker that has just started
    monkeypatch.setattr(registry, "_adopted", {})
    held_sources.HELD.clear()
    registry.resolve.cache_clear()
    registry.adopt(plan.code.targets)
    assert plan.models["mine"].checkpoint.method_type.edition == importlib.import_module("own_helper").edition == 1
    assert describe_run(plan)["code_hash"] == hashed


def test_a_module_that_is_edited_while_it_loads_is_refused():
    Path("own_helper.py").write_text("import os, time\nos.utime(__file__, (0, time.time()))")
    with pytest.raises(InputError, match=r"own_helper\.py was edited while it was being loaded"):
        plan_with(f"import own_helper\n{PLUG_IN}")


@pytest.mark.parametrize("fault", ["    edition = nothing", "    def __init__(self, *_): nothing"])
def test_a_fault_in_a_plug_in_is_told_with_its_line(fault):
    with pytest.raises(InputError, match=r"NameError: name 'nothing' is not defined \(.*mine\.py, line 5\)"):
        plan_with(PLUG_IN + fault)


def test_a_fault_in_a_plug_in_task_is_told_with_its_line():
    source = "from suites.tasks.sudoku.task import Sudoku\nclass Mine(Sudoku):\n    def codec(self): nothing"
    Path("mine.py").write_text(source)
    suite = load_suite("demo", [("task.kind", "mine.py:Mine")])
    for command in make_plan, lambda suite: train_suite(suite, Path("out"), Console()):
        with pytest.raises(InputError, match=r"NameError.*mine\.py, line 3"):
            command(suite)


def test_a_tree_is_not_clean_while_the_run_loads_an_untracked_file():
    def commit(*names):
        for words in ["init"], ["add", "--force", *names], ["commit", "--no-gpg-sign", "-m", "."]:
            subprocess.run(
                ["git", "-c", "user.name=a", "-c", "user.email=a@b", *words], check=True, capture_output=True
            )
        info = describe_run(plan)
        return info["dirty"], info["ancestors"]

    Path(".gitignore").write_text("own_helper.py")
    for name in "own_helper.py", "unused.py":
        Path(name).touch()
    plan = plan_with(f"import own_helper\n{PLUG_IN}")
    assert [commit(each) for each in (".gitignore", "mine.py", "own_helper.py")] == [(True, 1), (True, 2), (False, 3)]


def test_held_out_text_is_read_once_and_is_part_of_the_data_hash(monkeypatch):
    monkeypatch.setattr(Texts, "check_scoring", lambda _: None)
    monkeypatch.setattr(Texts, "_score_alone", lambda _, texts, ids: texts)
    task = {"kind": "texts", "data": "texts.txt", "tokenizer": {"bpe": 258}, "length": 8}
    suite = load_suite(str(write_suite(Path(), {"ar": {}}, task=task, network=NETWORK, train={"positions": 8})))
    Path("texts.txt").write_text("\n".join("abcdefghij"))
    train_suite(suite, suite.default_weights_folder(), Console(file=StringIO()), mlflow=False)
    before = make_plan(suite)
    Path("texts.txt").write_text("\n".join("abcdefghiz"))
    plans = before, make_plan(suite)
    assert [plan.task.real_text_scores("test", 10) for plan in plans] == [["j"], ["z"]]
    assert len({describe_run(plan)["task"]["data_hash"] for plan in plans}) == 2


def test_a_trick_that_a_plug_in_has_as_its_default_is_noted():
    settings = "\n    class settings_type(AR.settings_type):\n        candidates: int = 4\n"
    Path("mine.py").write_text(PLUG_IN + settings)
    models = {"mine": {"method": "mine.py:Mine", "weights": "random"}, "ar": {"weights": "random"}}
    plan = make_plan(load_suite(str(write_suite(Path(), models, network=NETWORK))))
    assert "Cells with MBR: mine. None: ar." in describe_run(plan)["notes"]
