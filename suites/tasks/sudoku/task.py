"""The Sudoku task: 9x9 in the paper's layout, and 6x6 for small machines."""

import hashlib
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from harness.data.files import content_hash
from harness.data.text import Codec
from harness.errors import InputError
from harness.metrics.score import Score
from harness.task import Example, Split, Task, Terms, TrainingSet
from harness.train.corpus import tokenized
from suites.tasks.release import HubRelease, Release
from suites.tasks.sudoku.files import read_puzzles, release_puzzles, typed_puzzle
from suites.tasks.sudoku.generator import Puzzle, canonical, generated, split_of
from suites.tasks.sudoku.text import SYMBOLS, draw, grid_text, sudoku_codec

HELD_OUT_PUZZLES = 2000  # the size of a generated split, as in the paper
FEWEST_CLUES = {6: 8, 9: 17}  # no puzzle with fewer has one solution


class Sudoku(Task):
    size: Literal[6, 9] = 9
    clues: int = 30
    train_puzzles: int = Field(default=48_000, ge=1, le=10_000_000)
    seed: int = 0
    train: str | None = None
    test: str | None = None
    release: Release | None = None

    @model_validator(mode="before")
    @classmethod
    def _default_small_clues(cls, data: Any) -> Any:
        return {"clues": 18} | data if isinstance(data, dict) and data.get("size") == 6 else data

    @model_validator(mode="after")
    def _check_clues(self) -> Self:
        if not FEWEST_CLUES[self.size] <= self.clues < self.size**2:
            raise ValueError(f"clues: give {FEWEST_CLUES[self.size]} to {self.size**2 - 1} for size {self.size}")
        return self

    @property
    def metric(self) -> str:
        return "solved"

    @property
    def similarity(self) -> str:
        return "exact"

    @property
    def conditional(self) -> bool:
        return True

    def examples(self, split: Split, count: int | None) -> list[Example]:
        puzzles = self._given_test()[:count] if split == "test" else []
        if not puzzles:
            puzzles = generated(self.size, self.clues, split, self.seed, HELD_OUT_PUZZLES if count is None else count)
        return [Example(grid_text(clues), grid_text(solution)) for clues, solution in puzzles]

    def downloads(self, split: Split, scored: bool) -> list[str]:
        from_hub = split == "test" and not self.test and isinstance(self.release, HubRelease)
        return [f"test set: {self.release}"] * from_hub

    def with_input(self, path: str) -> "Sudoku":
        return self.model_copy(update={"test": path})

    def prepare_prompt(self, text: str) -> str:
        return grid_text(typed_puzzle(text, self.size))

    def codec(self) -> Codec:
        return sudoku_codec(self.size)

    def training_set(self, codec: Codec) -> TrainingSet:
        tested = {canonical(solution) for _, solution in self._given_test()}
        if self.train:
            offered = [each for each in read_puzzles(self.train, self.size) if split_of(each[1]) == "train"]
        else:
            offered = generated(self.size, self.clues, "train", self.seed, self.train_puzzles)
        puzzles = [each for each in offered if canonical(each[1]) not in tested]
        where = self.train or "task.train_puzzles"
        if not puzzles:
            raise InputError(f"{where}: every solution grid is held out for validation or test; give other puzzles")
        key = hashlib.sha256(b"".join(clues + solution for clues, solution in puzzles)).hexdigest()
        return tokenized(lambda: ((grid_text(a), grid_text(b)) for a, b in puzzles), codec, key, where)

    def augment(self, prompts: np.ndarray, targets: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        """Relabel each row's digits. Any other symmetry would carry grids into the held-out splits."""
        labels = np.tile(np.arange(len(SYMBOLS), dtype=targets.dtype), (len(targets), 1))
        labels[:, 1 : self.size + 1] = rng.permuted(labels[:, 1 : self.size + 1], axis=1)
        return np.take_along_axis(labels, prompts, axis=1), np.take_along_axis(labels, targets, axis=1)

    def canonical_prompts(self, prompts: np.ndarray) -> np.ndarray:
        """With the digits relabelled in the order in which they first appear."""
        digits = np.arange(1, self.size + 1)
        holds = prompts[:, :, None] == digits
        first_positions = np.where(holds.any(1), holds.argmax(1), prompts.shape[1])
        labels = np.tile(np.arange(len(SYMBOLS)), (len(prompts), 1))
        labels[:, digits] = 1 + first_positions.argsort(1).argsort(1)
        return np.take_along_axis(labels, prompts, axis=1)

    def never_trains_on(self, examples: list[Example]) -> bool:
        return not _in_training_part(examples)

    def as_trained(self, terms: dict[str, Any]) -> list[Task]:
        keys = {key: terms[key] for key in ("clues", "seed", "train_puzzles") if isinstance(terms.get(key), int)}
        return [self.parse(dict(self) | keys | tests, self.name) for tests in ({"test": None}, {})]

    def terms(self) -> Terms:
        preparation: dict[str, Any] = {"train": "generated puzzles", "train_puzzles": self.train_puzzles}
        if self.train:  # a machine that only measures need not have the file
            there = Path(self.train).is_file()
            file = f"a file with the hash {content_hash(Path(self.train))[:12]}" if there else None
            preparation = {"train": file, "train_puzzles": "none"}
        data = {} if self.train else {"clues": self.clues, "seed": self.seed}
        return Terms({"size": self.size} | super().terms().form, preparation, data)

    def score(self, examples: list[Example], outputs: list[str], ids: list[list[int]]) -> dict[str, Score]:
        from harness.metrics.diversity import entropy
        from harness.metrics.overlap import solved

        return solved(outputs, [example.reference or "" for example in examples]) | entropy(ids)

    def partial_credit(self, examples: list[Example], outputs: list[str]) -> dict[str, Score]:
        """The percentage of blank cells that hold the solution's digit."""
        from harness.metrics.intervals import bootstrap, ratio

        rows = []
        for example, output in zip(examples, outputs, strict=True):
            blanks = [at for at, clue in enumerate(example.input) if clue == "0"]
            rows.append((100 * sum(output[at : at + 1] == (example.reference or "")[at] for at in blanks), len(blanks)))
        return {"correct_cells": bootstrap(np.array(rows), ratio, "blank-cells-correct")}

    def caveats(self, examples: list[Example]) -> list[str]:
        shared = _in_training_part(examples)
        if not shared:
            return []
        risk = {
            6: "A model that was not trained with these puzzles as its test set has probably seen those grids.",
            9: "That part holds over 10^16 grids, so generated training puzzles are unlikely to include any.",
        }
        return [
            f"{shared} of {len(examples)} puzzles have a solution grid that, up to relabelling, falls in the part "
            f"that training puzzles are drawn from. {risk[self.size]}"
        ]

    def show(self, text: str) -> str:
        return draw(text, self.size)

    def _given_test(self) -> list[Puzzle]:
        """The test puzzles, unless they are generated."""
        if self.test:
            return read_puzzles(self.test, self.size)
        return release_puzzles(self.release, self.size) if self.release else []


def _in_training_part(examples: list[Example]) -> int:
    grids = (bytes(int(mark) for mark in each.reference or "" if mark.isdigit()) for each in examples)
    return sum(split_of(grid) == "train" for grid in grids)
