"""Where texts come from: a user's files or a hub data set, behind one interface."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, Literal, Protocol

from harness.data import files
from harness.data.files import Names, holds_stories, read_records, select, stream_lines, stream_stories
from harness.errors import InputError
from harness.schema import Schema
from suites.tasks.hub_data import load_split

SplitNames = dict[Literal["train", "validation", "test"], str]
Row = tuple[str, str | None]  # an input (empty for unconditional text), and its target if there is one


class Hub(Schema):
    id: str
    config: str | None = None
    revision: str | None = None
    splits: SplitNames | None = None


class Source(Protocol):
    @property
    def where(self) -> str:
        """Its name in messages."""

    def rows(self, start: int = 0) -> Iterator[Row]: ...

    def count(self) -> int: ...

    def key(self) -> object:
        """A JSON value that changes whenever the rows do."""


@dataclass(frozen=True)
class Columns:
    """What a task reads. Each first name is also the suffix of a parallel text file."""

    input: Names | None  # `None` for unconditional text
    target: Names

    def wanted(self, need_targets: bool) -> tuple[list[Names], list[Names]]:
        """The required and the optional columns."""
        if self.input is None:
            return [self.target], []
        return ([self.input, self.target], []) if need_targets else ([self.input], [self.target])

    def row(self, values: Sequence[str | None]) -> Row:
        source, target = ("", *values) if self.input is None else values
        return (source or "").strip(), target and target.strip()


@dataclass(frozen=True)
class FileSource:
    """A table, a file of texts, or the input side of two parallel files."""

    path: Path
    columns: Columns
    need_targets: bool = True

    @property
    def where(self) -> str:
        return str(self.path)

    def rows(self, start: int = 0) -> Iterator[Row]:
        rows = map(self.columns.row, self._values())
        return islice(filter(any, rows), start, None)

    def count(self) -> int:
        return sum(1 for _ in self.rows())

    def key(self) -> object:
        hashes = [files.content_hash(path) for path in (self.path, self._targets_file()) if path]
        return [hashes, self.path.suffix, self.columns.input, self.columns.target]

    def _values(self) -> Iterator[Sequence[str | None]]:
        if files.is_table(self.path):
            return (record.values for record in read_records(self.path, *self.columns.wanted(self.need_targets)))
        if self.columns.input is None:
            return ((text,) for text in (stream_stories if holds_stories(self.path) else stream_lines)(self.path))
        if targets := self._targets_file():
            return _parallel_lines(self.path, targets)
        return ((line, None) for line in stream_lines(self.path))

    def _targets_file(self) -> Path | None:
        """`val.en` for `val.de`, and `val.en.txt` for `val.de.txt`."""
        if self.columns.input is None or files.is_table(self.path):
            return None
        if not self.path.is_file():
            raise InputError(f"{self.path}: no such file; give the path of a readable file")
        source, target = self.columns.input[0], self.columns.target[0]
        parts = self.path.name.lower().split(".")
        sibling = None
        if source.lower() in parts:
            parts[len(parts) - 1 - parts[::-1].index(source.lower())] = target
            sibling = _named(self.path.parent, [".".join(parts)])
        elif target.lower() in parts[1:]:
            raise InputError(f"{self.path}: this is the '{target}' side; give the file that ends in .{source}")
        if sibling is None and self.need_targets:
            raise InputError(f"{self.path}: no targets beside it; name parallel files NAME.{source} and NAME.{target}")
        return sibling


@dataclass(frozen=True)
class HubSource:
    hub: Hub
    split: str
    columns: Columns

    @property
    def where(self) -> str:
        return f"{self.hub.id}, split {self.split}"

    def rows(self, start: int = 0) -> Iterator[Row]:
        wanted = self.columns.wanted(need_targets=True)
        for row in self._dataset.select(range(start, self.count())):
            yield self.columns.row(select(row, self.where, *wanted).values)

    def count(self) -> int:
        return len(self._dataset)

    def key(self) -> object:
        # `datasets` names its files after the commit and the data files they were made from.
        return [self._dataset.cache_files, self.columns.input, self.columns.target]

    @cached_property
    def _dataset(self) -> Any:
        return load_split(self.hub.id, self.hub.config, self.hub.revision, self.split)


def find_file(folder: Path, name: str, columns: Columns) -> Path:
    """The file in `folder` that has this name, or this stem and a suffix that the task reads."""
    text = [".txt"] if columns.input is None else [f".{columns.input[0]}", f".{columns.input[0]}.txt"]
    stem = folder / name
    names = [stem.name + suffix for suffix in ("", *text, *files.TABLES)]
    if found := _named(stem.parent, names):
        return found
    raise InputError(f"{folder}: found none of {', '.join(names[1:])}; name each split's file under task.files")


def _named(folder: Path, names: list[str]) -> Path | None:
    """The first of `names` that is a file in `folder`, in any letter case."""
    present = {path.name.lower(): path for path in sorted(folder.glob("*")) if path.is_file()}
    return next((present[name.lower()] for name in names if name.lower() in present), None)


def _parallel_lines(sources: Path, targets: Path) -> Iterator[tuple[str, str]]:
    # Counted first, so that a reader who wants only the first rows still learns that they may be misaligned.
    counts = [sum(1 for _ in stream_lines(path)) for path in (sources, targets)]
    if counts[0] != counts[1]:
        raise InputError(
            f"{sources} has {counts[0]} lines but {targets} has {counts[1]}; "
            "parallel files need one line for each pair, blank lines included"
        )
    return zip(stream_lines(sources), stream_lines(targets), strict=True)
