"""The one kind of table. It holds numbers, which become text only on a page, in a terminal or in a file."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

from reports import formats
from reports.cells import NamedCell


@dataclass(frozen=True)
class Number:
    value: Any = None  # `None` if it was not measured
    write: Callable[[Any], str] = formats.score
    interval: tuple[float, float] | None = None
    bound: str = ""  # "at least" or "at most", where the value is only that

    @classmethod
    def of(cls, cell: NamedCell, column: str) -> Self:
        return cls(cell[column], formats.writer(column), None if cell[column] is None else cell.interval(column))

    @property
    def text(self) -> str:
        return formats.MISSING if self.value is None else f"{self.bound} {self.write(self.value)}".lstrip()

    @property
    def span(self) -> str:
        """The interval. A ratio's sign is not repeated in it."""
        return "\N{EN DASH}".join(self.write(end).removesuffix(formats.TIMES) for end in self.interval or ())


Value = str | Number


@dataclass(frozen=True)
class Table:
    name: str  # of its files
    title: str
    caption: str
    headings: list[str]
    rows: list[list[Value]]
    asides: tuple[str, ...] = ()  # headings that a terminal leaves out
    headline_rows: int | None = None  # how many of the rows a terminal shows
    cells: tuple[NamedCell, ...] = ()  # in a table of results, the cell of each row

    @property
    def columns(self) -> list[tuple[Value, ...]]:
        return list(zip(*self.rows, strict=True))

    @property
    def numeric(self) -> list[bool]:
        return [any(isinstance(value, Number) for value in column) for column in self.columns]
