"""The contract that a task fulfils: its data, its text tokenizer and its scores."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Literal

import numpy as np

from harness.metrics.score import Score
from harness.schema import Schema
from harness.text import Codec

Split = Literal["validation", "test"]


@dataclass(frozen=True)
class Example:
    input: str  # empty for unconditional generation
    reference: str | None


@dataclass(frozen=True)
class TrainingSet:
    """Token rows for training. The arrays may be memory-mapped, and of any integer type."""

    prompts: np.ndarray  # [rows, prompt_length], padded on the right
    prompt_lengths: np.ndarray  # [rows]
    targets: np.ndarray  # [rows, length]
    truncated: int  # prompts and targets that were cut to fit
    digest: str  # changes whenever the rows do


class Task(Schema, ABC):
    """Its fields are the keys of a suite's `task` block."""

    name: str

    @property
    @abstractmethod
    def metric(self) -> str:
        """The column that ranks outputs."""

    @property
    @abstractmethod
    def similarity(self) -> str | None:
        """The measure that MBR selects by, or `None` where candidates answer no common input."""

    @property
    @abstractmethod
    def conditional(self) -> bool:
        """Whether an output answers an input."""

    @abstractmethod
    def examples(self, split: Split, count: int | None) -> list[Example]:
        """The first `count` examples, or all that there are."""

    @abstractmethod
    def with_input(self, path: str) -> "Task":
        """This task with the user's file as its test split."""

    def prepare_prompt(self, text: str) -> str:
        """A prompt as a user typed it, in the form that `examples` gives."""
        return text

    @abstractmethod
    def codec(self) -> Codec:
        """The text tokenizer and layout for a new model."""

    @abstractmethod
    def training_set(self, codec: Codec) -> TrainingSet: ...

    def augment(self, prompts: np.ndarray, targets: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        """A training batch after the task's random changes, as `(prompts, targets)`."""
        return prompts, targets

    def downloads(self, split: Split, scored: bool) -> list[str]:
        """What a run on `split` would fetch, in words. Nothing is fetched to answer."""
        return []

    def check_scoring(self) -> None:
        """Raise `InputError` now if `score` would later, for instance for want of its judge."""

    @abstractmethod
    def score(self, examples: list[Example], outputs: list[str], ids: list[list[int]]) -> dict[str, Score]:
        """Quality by column name. `ids` are the model's own tokens for each output."""

    def real_text_scores(self, split: Split, count: int) -> dict[str, Score]:
        """What held-out human text scores, where that is needed to read the scores of outputs."""
        return {}

    def caveats(self, examples: list[Example]) -> list[str]:
        """Sentences that a reader of scores on `examples` must see."""
        return []

    def show(self, text: str) -> str:
        """An input or output laid out for a person."""
        return text
