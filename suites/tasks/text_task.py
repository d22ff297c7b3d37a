"""What the tasks on natural text share: finding each split, holding texts out, and tokenizing."""

import hashlib
import json
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, Self

from pydantic import Field, model_validator

from harness.data.text import LONGEST, Codec, Layout
from harness.errors import InputError
from harness.system.cache import cached
from harness.task import Split, Task, Terms, TrainingSet
from harness.train.corpus import Pair, tokenized
from harness.weights.hub import OLD_NAMES, load_tokenizer
from suites.tasks.sources import Columns, FileSource, Hub, HubSource, Row, Source, SplitNames, find_file
from suites.tasks.vocabulary import Vocabulary, learned_tokenizer

VOCABULARY_MULTIPLE = 64  # matrix kernels are faster on such widths, and the released models use them
HELD_OUT_SPLITS: tuple[Split, ...] = ("validation", "test")


@dataclass(frozen=True)
class Carving:
    """A training source whose last rows stand in for the splits that the data lacks."""

    source: Source
    splits: tuple[Split, ...]
    held_out: int

    def key(self) -> object:
        return [self.source.key(), self.splits, self.held_out]

    def rows(self, split: Split) -> Iterator[Row]:
        start, size = self._cut()
        return islice(self.source.rows(start + size * self.splits.index(split)), size)

    def training_rows(self) -> Iterator[Row]:
        """The rows before the held-out ones, less any that repeats one of them."""
        if not self.splits:
            return self.source.rows()
        start, _ = self._cut()
        held = set(map(_identity, self.source.rows(start)))
        return (row for row in islice(self.source.rows(), start) if _identity(row) not in held)

    def _cut(self) -> tuple[int, int]:
        """The first held-out row, and the size of each held-out split: a tenth of a small source."""
        count = self.source.count()
        size = max(1, min(self.held_out // len(self.splits), count // 10))
        if count <= size * len(self.splits):
            raise InputError(f"{self.source.where}: {count} texts are too few to train on and hold out; give more")
        return count - size * len(self.splits), size


def _identity(row: Row) -> bytes:
    return hashlib.sha256((row[0] or row[1] or "").encode()).digest()


class TextTask(Task):
    data: str | None = None
    hub: Hub | None = None
    files: SplitNames = Field(default={"train": "train", "validation": "validation", "test": "test"})
    test: str | None = None
    held_out: int = Field(default=1000, ge=2)
    tokenizer: Vocabulary | None = None  # not needed where every model brings its own
    prompt_length: int
    length: int = Field(ge=3, le=LONGEST)

    @model_validator(mode="after")
    def _check_files(self) -> Self:
        if not self.files or (self.hub and self.hub.splits == {}):
            raise ValueError("files: name at least one split, as in {train: train}")
        return self

    @property
    def fills_rows(self) -> bool:
        """Whether outputs are packed rows, which no EOS ends."""
        return False

    @property
    @abstractmethod
    def columns(self) -> Columns: ...

    @property
    def tests_on_training_file(self) -> bool:
        if not (self.test and self.data):
            return False
        try:
            return Path(self._carving().source.where).samefile(self.test)
        except InputError:  # evaluation needs no training file
            return False

    def with_input(self, path: str) -> Self:
        return self.model_copy(update={"test": path})

    def downloads(self, split: Split, scored: bool) -> list[str]:
        found = []
        if (name := self.tokenizer and self.tokenizer.hub) and not Path(name).exists():
            found.append(f"text tokenizer: {name}")
        if self.hub and not self.data and (self._reads_training_rows or not self._has_own_rows(split)):
            found.append(f"data set: {self.hub.id}")
        return found

    @property
    def _reads_training_rows(self) -> bool:
        """Even in a run that trains nothing."""
        return bool(self.tokenizer and self.tokenizer.bpe)

    def _has_own_rows(self, split: Split) -> bool:
        return split == "test" and bool(self.test)

    def codec(self) -> Codec:
        if self.tokenizer is None:
            return Codec(None, Layout(VOCABULARY_MULTIPLE, self.prompt_length, self.length, packed=self.fills_rows))
        tokenizer, eos_id, pad_id = (
            load_tokenizer(self.tokenizer.hub, self.tokenizer.eos, self.tokenizer.pad)
            if self.tokenizer.hub
            else learned_tokenizer(self._training_texts, self.tokenizer.bpe or 0, self._carving().key())
        )
        vocab_size = -(-tokenizer.get_vocab_size() // VOCABULARY_MULTIPLE) * VOCABULARY_MULTIPLE
        return Codec(tokenizer, Layout(vocab_size, self.prompt_length, self.length, eos_id, pad_id, self.fills_rows))

    def training_set(self, codec: Codec) -> TrainingSet:
        _ = codec.tokenizer  # its lack is the first thing to say
        carving = self._carving()
        return tokenized(self._training_pairs, codec, carving.key(), carving.source.where)

    def as_trained(self, terms: dict[str, Any]) -> list[Task]:
        return [self] if self.data else []

    def terms(self) -> Terms:
        form = {"prompt_length": self.prompt_length, "length": self.length, "packed": self.fills_rows}
        tokenizer: dict[str, Any] = {"bpe": self.tokenizer.bpe or "none"} if self.tokenizer else {}
        if self.tokenizer and (name := self.tokenizer.hub):  # a copy on disk may bear any name
            published = None if Path(name).exists() else OLD_NAMES.get(name, name)
            tokenizer |= {"hub": published, "eos": self.tokenizer.eos, "pad": self.tokenizer.pad}
        origin = {"data": Path(self.data).name} if self.data else {"hub": self.hub and self.hub.id}
        data = {"data": "none", **origin, "files": self.files.get("train"), "held_out": self.held_out}
        return Terms(form, {f"tokenizer.{key}": value for key, value in tokenizer.items()}, data)

    def training_texts_hash(self) -> str | None:
        """The held-out texts count too, since a corpus in another order holds out others."""

        def write(folder: Path) -> None:
            digests = (hashlib.blake2b(json.dumps(row).encode(), digest_size=8).digest() for row in source.rows())
            (folder / "hash").write_text(f"{sum(map(int.from_bytes, digests)) % 2**64:016x}")

        if not self.data:
            return None
        try:
            source = self._carving().source
            return (cached("texts", source.key(), write) / "hash").read_text()
        except InputError:  # a machine that only measures need not have the file
            return None

    def held_out_rows(self, split: Split) -> Iterator[Row]:
        source: Source
        if split == "test" and self.test:
            source = FileSource(Path(self.test), self.columns, need_targets=False)
        elif split in self._split_names():
            source = self._source(split)
        else:
            yield from self._carving().rows(split)
            return
        rows = source.rows()
        if (first := next(rows, None)) is None:
            raise InputError(f"{source.where}: no text here; give data with at least one example")
        yield first
        yield from rows

    def _training_pairs(self) -> Iterator[Pair]:
        return self._complete(self._carving().training_rows())

    def _complete(self, rows: Iterator[Row]) -> Iterator[Pair]:
        return ((source, target) for source, target in rows if target and (source or not self.conditional))

    def _training_texts(self) -> Iterator[str]:
        return (text for pair in self._training_pairs() for text in pair if text)

    def _carving(self) -> Carving:
        names = self._split_names()
        if "train" not in names:
            raise InputError(f"task {self.name}: it has no training split; name one under task.files")
        missing = tuple(split for split in HELD_OUT_SPLITS if split not in names)
        return Carving(self._source("train"), missing, self.held_out)

    def _split_names(self) -> dict[str, str]:
        """The splits that the data has of its own."""
        if self.data and not Path(self.data).exists():
            raise InputError(f"{self.data}: no such file or folder; give task.data the path of the data")
        if self.data and not Path(self.data).is_dir():
            return {"train": self.data}
        names = self.hub.splits if self.hub and self.hub.splits and not self.data else self.files
        return {str(split): name for split, name in names.items()}

    def _source(self, split: str) -> Source:
        name = self._split_names()[split]
        if self.data:
            path = Path(self.data)
            return FileSource(find_file(path, name, self.columns) if path.is_dir() else path, self.columns)
        if self.hub:
            return HubSource(self.hub, name, self.columns)
        raise InputError(f"task {self.name}: it has no {split} data; give a folder or a file with --set task.data=PATH")
