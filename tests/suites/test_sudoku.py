import csv
import json
import pickle
import random

import numpy as np
import pytest

from harness.errors import InputError
from harness.task import Example
from suites.tasks.sudoku.solver import solutions
from suites.tasks.sudoku.task import Sudoku
from suites.tasks.sudoku.text import sudoku_codec

SMALL = Sudoku(name="sudoku", size=6, clues=18, train_puzzles=3000)
LARGE = Sudoku(name="sudoku", size=9, clues=35, train_puzzles=20)
PUZZLE, SOLUTION = "201000060002605041100560320005506024", "251436463152635241142563324615516324"


def digits(text):
    return [int(mark) for mark in text if mark != "/"]


def peers(cell, size):
    def units(index):
        row, column = divmod(index, size)
        return row, column, (row // (size // 3), column // 3)

    return [other for other in range(size * size) if any(map(lambda a, b: a == b, units(cell), units(other)))]


PEERS = {size * size: [peers(cell, size) for cell in range(size * size)] for size in (6, 9)}


def brute_force(grid):
    if 0 not in grid:
        return [grid]
    cell = grid.index(0)
    allowed = set(range(1, round(len(grid) ** 0.5) + 1)) - {grid[other] for other in PEERS[len(grid)][cell]}
    return [each for digit in allowed for each in brute_force([*grid[:cell], digit, *grid[cell + 1 :]])]


def pattern(grid):
    """The same for two grids exactly when one is the other relabelled."""
    return tuple(grid.index(digit) for digit in grid)


def grids(examples):
    return {pattern(digits(each.reference)) for each in examples}


def training_grids(task):
    return set(map(pattern, task.training_set(task.codec()).targets.tolist()))


def read(task, tmp_path, text, name="puzzles.txt"):
    (tmp_path / name).write_bytes(text.encode())
    return task.with_input(str(tmp_path / name)).examples("test", None)


def rows_of(text, size=6):
    return [text[start : start + size] for start in range(0, size * size, size)]


@pytest.mark.parametrize(("task", "count"), [(SMALL, 150), (SMALL.model_copy(update={"clues": 11}), 10), (LARGE, 5)])
def test_generated_puzzles_have_one_solution(task, count):
    for example in task.examples("test", count):
        puzzle = digits(example.input)
        assert sum(map(bool, puzzle)) == task.clues
        assert brute_force(puzzle) == [digits(example.reference)]


def test_the_solver_finds_what_brute_force_finds():
    rng = random.Random(0)
    counts = set()
    for _ in range(150):
        puzzle = [digit * (rng.random() < 0.4) for digit in digits(SOLUTION)]
        cell = puzzle.index(0)
        puzzle[cell] = rng.choice(sorted(set(range(1, 7)) - {puzzle[other] for other in PEERS[36][cell]}))
        expected = sorted(brute_force(puzzle))
        assert sorted(map(list, solutions(bytes(puzzle), limit=10**6))) == expected
        counts.add(min(len(expected), 2))
    assert counts == {0, 1, 2}


def test_splits_share_no_grid_whatever_the_seed():
    train = training_grids(SMALL)
    test = grids(SMALL.model_copy(update={"seed": 1}).examples("test", 1500))
    validation = grids(SMALL.model_copy(update={"seed": 2}).examples("validation", 1500))
    assert min(len(train), len(test), len(validation)) > 800
    assert not (train & test or train & validation or test & validation)


def test_examples_depend_on_the_seed_and_not_on_the_count():
    assert SMALL.examples("test", 600)[:20] == SMALL.examples("test", 20)
    assert SMALL.examples("test", 1) == [Example(PUZZLE, SOLUTION)]
    assert SMALL.model_copy(update={"seed": 1}).examples("test", 1) != [Example(PUZZLE, SOLUTION)]


@pytest.mark.parametrize("task", [SMALL, LARGE])
def test_augmenting_relabels_digits_and_nothing_else(task):
    rows = task.training_set(task.codec())
    before = [np.asarray(each[:20], dtype=np.int64) for each in (rows.prompts, rows.targets)]
    after = task.augment(*before, np.random.default_rng(0))
    labellings = set()
    for old, new in zip(np.hstack(before).tolist(), np.hstack(after).tolist(), strict=True):
        pairs = frozenset(zip(old, new, strict=True))
        assert len(pairs) == len(set(old)) == len(set(new))
        assert all(a == b for a, b in pairs if not 1 <= a <= task.size)
        labellings.add(pairs)
    assert len(labellings) > 15


def test_the_token_layouts():
    small = sudoku_codec(6)
    assert small.encode_prompts([PUZZLE]).tokens.tolist() == [digits(PUZZLE)]
    assert (small.layout.vocab_size, small.layout.eos_id, small.layout.pad_id) == (7, None, None)
    codec, (example,) = sudoku_codec(9), LARGE.examples("test", 1)
    prompt, target = (
        [10 if mark == "/" else int(mark) for mark in text] for text in (example.input, example.reference)
    )
    assert [at for at, token in enumerate(target) if token == 10] == list(range(9, 89, 10))
    assert codec.encode_prompts([example.input]).tokens.tolist() == [[11, *prompt, 11]]
    assert codec.encode_targets([example.reference]).tokens.tolist() == [target]
    assert codec.decode(codec.trim([target])) == [example.reference]


def test_one_wrong_cell_is_unsolved():
    outputs = [SOLUTION, SOLUTION[:-1] + "1", "", PUZZLE]
    scores = SMALL.score([Example(PUZZLE, SOLUTION)] * 4, outputs, list(map(digits, outputs)))
    assert scores["solved"].value == 25
    assert "entropy" in scores


@pytest.mark.parametrize("task", [SMALL, LARGE])
def test_a_drawn_board_reads_back(task, tmp_path):
    (example,) = task.examples("test", 1)
    board = task.show(example.input)
    assert "0" not in board
    assert task.prepare_prompt(board) == task.prepare_prompt(example.input.replace("0", ".")) == example.input
    assert read(task, tmp_path, f"{board}\n\n{board}") == [example] * 2
    for garbage in ["", "^" * 89, "/" * 36, "12"]:
        assert isinstance(task.show(garbage), str)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", f"\ufeff{PUZZLE}\r\n\r\n{PUZZLE.replace('0', '.')}"),
        ("a.txt", f"My puzzles, 2024-01-05\n{PUZZLE} {SOLUTION}\n# easy\n{'/'.join(rows_of(PUZZLE))}\n"),
        ("a.txt", "".join(f"{label}\n" + "\n".join(rows_of(PUZZLE)) + "\n" for label in ("Grid 01", "GRID 02"))),
        ("a.csv", f"{PUZZLE},{SOLUTION}\n" * 2),
        ("a.csv", ("\n".join(",".join(row) for row in rows_of(PUZZLE)) + "\n,,,,,\n") * 2),
        ("a.csv", f'Sudoku;;\n;;\nId;SOLUTIONS;Quizzes\n1;{SOLUTION};"{PUZZLE}"\n;;\n2;;{PUZZLE}\n'),
        ("a.csv", f"puzzle\n{PUZZLE}\n\n{PUZZLE}\n"),
        ("a.txt", "quizzes\tsolutions\n" + f"{PUZZLE}\t{SOLUTION}\n" * 2),
        ("a.jsonl", (json.dumps({"puzzle": PUZZLE}) + "\n") * 2),
    ],
)
def test_puzzle_files_in_every_form(tmp_path, name, text):
    assert read(SMALL, tmp_path, text, name) == [Example(PUZZLE, SOLUTION)] * 2


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (PUZZLE[1:], "line 2: 35 cells"),
        (PUZZLE.replace("0", "x"), "line 2: 'x' is not a cell"),
        ("lost puzzle", "line 2: 'l' is not a cell"),
        ("7" + PUZZLE[1:], "line 2: the digit 7"),
        ("22" + PUZZLE[2:], r"line 2: the clues contradict.*row 1 holds 2 twice"),
        ("23" + PUZZLE[2:], "line 2: the puzzle has no solution"),
        ("1" + "0" * 35, "line 2: the puzzle has more than one solution"),
        (f"{PUZZLE},{SOLUTION[::-1]}", "line 2: the given solution"),
        ("0" * 81, "line 2: 81 cells.*size 9"),
        ("\n".join(rows_of(PUZZLE)[:5]), "line 2: this grid ends after 5 rows"),
        ("\n".join(rows_of(PUZZLE)[:5]) + "\nGrid 02", "line 7: row 6 of a grid"),
    ],
)
def test_a_bad_puzzle_is_refused_by_line(tmp_path, bad, message):
    with pytest.raises(InputError, match=rf"puzzles\.txt, {message}"):
        read(SMALL, tmp_path, f"{PUZZLE}\n{bad}\n")


@pytest.mark.parametrize("first", [PUZZLE.replace("0", "x"), "ab".join([PUZZLE[:9], PUZZLE[11:20], PUZZLE[22:]])])
def test_a_mistyped_first_puzzle_is_no_title(tmp_path, first):
    with pytest.raises(InputError, match="line 1"):
        read(SMALL, tmp_path, f"{first}\n{PUZZLE}\n")


def test_published_puzzle_files(shared):
    def examples(name):
        return LARGE.with_input(str(shared / "data/sudoku" / name)).examples("test", None)

    with (shared / "data/sudoku/kaggle_2000.csv").open() as file:
        expected = [list(map(digits, row)) for row in list(csv.reader(file))[1:]]
    assert [[digits(each.input), digits(each.reference)] for each in examples("kaggle_2000.csv")] == expected
    # The answer to Project Euler's problem 96.
    assert sum(int(each.reference[:3]) for each in examples("euler96_grids.txt")) == 24702
    hard = examples("top95_dots.txt")
    assert len(hard) == 95
    for each in hard:
        puzzle, grid = digits(each.input), digits(each.reference)
        assert all(clue in (0, digit) for clue, digit in zip(puzzle, grid, strict=True))
        assert all([grid[other] for other in PEERS[81][cell]].count(grid[cell]) == 1 for cell in range(81))


def test_the_release_in_a_folder_and_on_the_hub(tmp_path, monkeypatch):
    expected, codec = LARGE.examples("validation", 3), LARGE.codec()
    folder = tmp_path / "sudoku/hard"
    folder.mkdir(parents=True)
    prompts = codec.encode_prompts([each.input for each in expected]).tokens
    targets = codec.encode_targets([each.reference for each in expected]).tokens
    (folder / "puzzles.pickle").write_bytes(pickle.dumps(prompts.tolist()))
    (folder / "solutions.pickle").write_bytes(pickle.dumps(targets.tolist()))
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda *_, **__: str(tmp_path))
    for keys in [
        {"release": str(folder)},
        {"release": {"subfolder": "sudoku/hard"}},
        {"test": f"{folder}/puzzles.pickle"},
    ]:
        assert Sudoku(name="sudoku", **keys).examples("test", None) == expected


def test_a_users_test_grids_are_counted_and_not_trained_on(tmp_path):
    rows = SMALL.training_set(SMALL.codec())
    relabelled, _ = SMALL.augment(rows.prompts[:5], rows.targets[:5], np.random.default_rng(0))
    examples = read(SMALL, tmp_path, "\n".join([*SMALL.codec().decode(relabelled.tolist()), PUZZLE]))
    task = SMALL.with_input(str(tmp_path / "puzzles.txt"))
    assert task.caveats(examples)[0].startswith("5 of 6 puzzles")
    assert training_grids(task) == training_grids(SMALL) - grids(examples) != training_grids(SMALL)
    assert SMALL.caveats(SMALL.examples("test", 50)) == []


def test_a_users_training_file_loses_held_out_grids(tmp_path):
    own = SMALL.codec().decode(SMALL.training_set(SMALL.codec()).prompts[:4].tolist())
    held_out = [each.input for split in ("test", "validation") for each in SMALL.examples(split, 3)]
    (tmp_path / "train.txt").write_text("\n".join(held_out + own))
    task = SMALL.model_copy(update={"train": str(tmp_path / "train.txt")})
    assert task.training_set(task.codec()).prompts.tolist() == list(map(digits, own))
    with pytest.raises(InputError, match="every solution grid is held out"):
        task.with_input(task.train).training_set(task.codec())


def test_impossible_clue_counts_are_refused(monkeypatch):
    with pytest.raises(InputError, match="clues: give 8 to 35"):
        Sudoku.parse({"name": "sudoku", "size": 6, "clues": 36}, "task")
    monkeypatch.setattr("suites.tasks.sudoku.generator.PATIENCE", 3)
    with pytest.raises(InputError, match="too rare"):
        Sudoku(name="sudoku", clues=17).examples("test", 1)
