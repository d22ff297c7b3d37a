"""A task's text tokenizer: a BPE learned from its training split, or a published one."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Self

from pydantic import Field, model_validator
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

from harness.data.text import byte_level
from harness.schema import Schema
from harness.system.cache import cached

FORMAT = 1  # part of the cache key: raise it when the same texts would give another BPE
BPE_SPECIALS = ("<|endoftext|>", "<|pad|>")  # ids 0 and 1


class Vocabulary(Schema):
    """The `tokenizer` block of a task."""

    bpe: int | None = Field(default=None, ge=256 + len(BPE_SPECIALS))
    hub: str | None = None
    eos: str = "<|endoftext|>"
    pad: str = "<|pad|>"

    @model_validator(mode="after")
    def _check_kind(self) -> Self:
        if (self.bpe is None) == (self.hub is None):
            raise ValueError("give either `bpe: SIZE` or `hub: NAME`, and set the other to null")
        return self


def learned_tokenizer(texts: Callable[[], Iterable[str]], size: int, data_key: object) -> tuple[Tokenizer, int, int]:
    """A byte-level BPE, so that any text survives encoding and decoding, with its EOS and pad ids."""

    def write(folder: Path) -> None:
        tokenizer = byte_level(models.BPE())
        trainer = trainers.BpeTrainer(
            vocab_size=size,
            special_tokens=list(BPE_SPECIALS),
            initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
            show_progress=False,
        )
        tokenizer.train_from_iterator(texts(), trainer)
        tokenizer.save(str(folder / "tokenizer.json"))

    return Tokenizer.from_file(str(cached("bpe", [FORMAT, data_key, size], write) / "tokenizer.json")), 0, 1
