"""A cell says how many of its inputs the model was trained on, and is invalid if they are too many."""

from io import StringIO

import pytest
from commands import measure, write_suite
from rich.console import Console

from harness.errors import InputError
from harness.runner.plan import make_plan
from harness.suite.file import load_suite
from harness.train.job import train_suite
from suites.tasks.sudoku.generator import generated
from suites.tasks.sudoku.text import grid_text

ROWS = [f"de {number},en {number}" for number in range(200)]  # the last 40 are held out
TASK = {"kind": "pairs", "source": "de", "target": "en", "tokenizer": {"bpe": 258}, "prompt_length": 8, "length": 3}


def table(path, rows):
    path.write_text("\n".join(["de,en", *rows]))
    return str(path)


@pytest.fixture(scope="module")
def suite(tmp_path_factory):
    folder = tmp_path_factory.mktemp("seen")
    keys = {"task": TASK | {"data": table(folder / "all.csv", ROWS)}, "train": {"positions": 6, "batch_size": 2}}
    keys |= {"network": {"depth": 1, "width": 8, "heads": 2}, "samples": None, "repeats": 1, "batch_sizes": 20}
    path = write_suite(folder, {"ar": {"weights": "ar"}}, **keys)
    train_suite(load_suite(str(path)), folder, Console(file=StringIO()), mlflow=False)
    return path


@pytest.mark.parametrize(("seen", "status"), [(0, "ok"), (1, "ok"), (2, "invalid")])
def test_above_five_percent_a_cell_is_invalid(suite, tmp_path, seen, status):
    test = table(tmp_path / "test.csv", [*ROWS[:seen], *ROWS[180 + seen :]])
    results = measure(suite, tmp_path / "run", overrides=[("task.test", test), ("seeds", 2)]).results
    assert results[["seen", "status"]].values.tolist() == [[seen, status]]


def test_a_cell_counts_only_its_own_inputs(suite, tmp_path):
    keys = {"task.test": table(tmp_path / "test.csv", [*ROWS[190:], *ROWS[:10]]), "batches": 1, "batch_sizes": [10, 20]}
    results = measure(suite, tmp_path / "run", overrides=keys.items()).results
    assert results[["seen", "status"]].values.tolist() == [[0, "ok"], [10, "invalid"]]
    assert "trained on 10 of these 20 inputs" in results["reason"][1]


def test_a_reordered_corpus_holds_out_rows_that_were_trained_on(suite, tmp_path):
    reversed_rows = [("task.data", table(tmp_path / "all.csv", ROWS[::-1]))]
    assert make_plan(load_suite(str(suite), reversed_rows)).seen["ar"].tolist() == [True] * 20
    only_validation = [("task.data", table(tmp_path / "all.csv", ROWS[:180][::-1] + ROWS[180:]))]
    with pytest.raises(InputError, match="20 of the 20 validation inputs"):
        make_plan(load_suite(str(suite), [*only_validation, ("budgets.nfe", 3)]))


@pytest.mark.parametrize("version", [1, 2])
def test_a_relabelled_puzzle_was_trained_on_and_a_new_puzzle_of_a_known_grid_was_not(shared, tmp_path, version):
    """Format 1 has no hashes of the inputs, so its training set is made again."""
    clues, solution = map(grid_text, generated(6, 18, "train", 0, 1)[0])
    relabelled, new = clues.translate(str.maketrans("123456", "362514")), "0" * 3 + solution[3:]
    (file := tmp_path / "puzzles.txt").write_text(f"{clues}\n{relabelled}\n{new}\n")
    fixture = shared / "fixtures/format-1"
    suite = load_suite(str(fixture / "suite.yaml"), [("batch_sizes", 1), ("train", {"positions": 1})][:version], "ar")
    if version == 2:
        train_suite(suite, tmp_path, Console(file=StringIO()), mlflow=False)
    weights = tmp_path if version == 2 else fixture / "checkpoints"
    assert make_plan(suite, str(file), weights).seen["ar"].tolist() == [True, True, False]
    assert make_plan(suite, None, weights).seen["ar"].tolist() == [False] * 8


def test_the_suites_own_weights_are_refused_once_its_training_file_is_rewritten(suite, tmp_path):
    def plan(rows, weights=suite.parent):
        return make_plan(load_suite(str(suite), [("task.data", table(tmp_path / "all.csv", rows))]), None, weights)

    rewritten = [ROWS[0][::-1], *ROWS[1:]]
    with pytest.raises(InputError, match="trained on other texts"):
        plan(rewritten)
    assert plan(ROWS[::-1]).seen["ar"].all()
    assert plan(rewritten, weights=None).models["ar"].trained  # here the suite names them
