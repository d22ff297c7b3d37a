"""A task for timing alone. Its prompts are made-up words, one token each, under a stand-in BPE of any size."""

from collections.abc import Iterator
from functools import cache
from itertools import count as count_from
from itertools import islice, product
from string import ascii_lowercase
from typing import Annotated, Self

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt, model_validator
from tokenizers import Tokenizer, models, pre_tokenizers

from harness.data.text import LONGEST, Codec, Layout, byte_level
from harness.errors import InputError
from harness.metrics.score import Score
from harness.task import Example, Split, Task, TrainingSet
from harness.train.corpus import tokenized
from suites.tasks.vocabulary import BPE_SPECIALS

_SPACE = "\N{LATIN CAPITAL LETTER G WITH DOT ABOVE}"  # as a byte-level BPE spells it
_FIRST_WORD = len(BPE_SPECIALS) + 256
_DEFAULT_EXAMPLES = 1024

Quantiles = Annotated[tuple[PositiveInt, ...], Field(min_length=1)]  # evenly spaced, from the least to the most


class Synthetic(Task):
    vocab_size: int = Field(gt=_FIRST_WORD, le=1_000_000)
    length: int = Field(ge=3, le=LONGEST)
    prompt_length: int = Field(0, ge=0, le=LONGEST)
    prompt_tokens: Quantiles | None = None  # by default, every prompt is full
    target_tokens: Quantiles | None = None  # where AR stops; by default, at `length`
    seed: NonNegativeInt = 0

    @model_validator(mode="after")
    def _lengths_fit(self) -> Self:
        for key, most in (("prompt_tokens", self.prompt_length), ("target_tokens", self.length)):
            quantiles = list(getattr(self, key) or [most])
            if quantiles != sorted(quantiles) or quantiles[-1] > most:
                raise ValueError(f"{key} must rise, and end at {most} or less")
        return self

    @property
    def metric(self) -> str:
        return "entropy"

    @property
    def similarity(self) -> str | None:
        return "chrf" if self.conditional else None

    @property
    def conditional(self) -> bool:
        return bool(self.prompt_length)

    @property
    def fills_rows(self) -> bool:
        return not self.conditional

    def examples(self, split: Split, count: int | None) -> list[Example]:
        count = count or _DEFAULT_EXAMPLES
        if not self.conditional:
            return [Example("", None)] * count
        return [Example(*pair) for pair in self._pairs(count, stream=int(split == "test"))]

    def with_input(self, path: str) -> Task:
        raise InputError(f"task {self.name} makes up its inputs; leave out --input, or time a suite that reads data")

    def codec(self) -> Codec:
        layout = Layout(self.vocab_size, self.prompt_length, self.length, 0, 1, self.fills_rows)
        return Codec(_stand_in_bpe(self.vocab_size), layout)

    def training_set(self, codec: Codec) -> TrainingSet:
        return tokenized(lambda: self._pairs(_DEFAULT_EXAMPLES, stream=2), codec, self.model_dump(), self.name)

    def score(self, examples: list[Example], outputs: list[str], ids: list[list[int]]) -> dict[str, Score]:
        return {}

    def _pairs(self, count: int, stream: int) -> Iterator[tuple[str, str]]:
        rng = np.random.default_rng([self.seed, stream])
        words = np.array(_words(self.vocab_size))
        prompts = _lengths(self.prompt_tokens or (self.prompt_length,), count, rng)
        targets = _lengths(self.target_tokens or (self.length,), count, rng) - 1  # EOS is the last token
        for sizes in zip(prompts, targets, strict=True):
            prompt, target = ("".join(f" {word}" for word in rng.choice(words, size)) for size in sizes)
            yield prompt, target


def _lengths(quantiles: Quantiles, count: int, rng: np.random.Generator) -> np.ndarray:
    """One from each of `count` equal slices of the distribution, shuffled, so that a few samples are typical too."""
    shares = (rng.permutation(count) + rng.random(count)) / count
    return np.interp(shares, np.linspace(0, 1, len(quantiles)), quantiles).round().astype(int)


@cache
def _words(vocab_size: int) -> list[str]:
    """Shortest first, so that each is an earlier word and one more letter."""
    spellings = (letters for size in count_from(1) for letters in product(ascii_lowercase, repeat=size))
    return ["".join(letters) for letters in islice(spellings, vocab_size - _FIRST_WORD)]


@cache
def _stand_in_bpe(vocab_size: int) -> Tokenizer:
    words = [_SPACE + word for word in _words(vocab_size)]
    tokens = [*BPE_SPECIALS, *sorted(pre_tokenizers.ByteLevel.alphabet()), *words]
    merges = [(word[:-1], word[-1]) for word in words]
    tokenizer = byte_level(models.BPE({token: index for index, token in enumerate(tokens)}, merges))
    tokenizer.add_special_tokens(list(BPE_SPECIALS))
    return tokenizer
