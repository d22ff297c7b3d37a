"""The one kind of table. It holds numbers, which become text only on a page, in a terminal or in a file."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

from harness.store.columns import LOWER_IS_BETTER, QUALITY_COLUMNS
from reports import formats
from reports.cells import NamedCell

_COSTS = ("nfe", "flops", "seconds", "joules", "peak_memory")


@dataclass(frozen=True)
class Number:
    value: Any = None  # `None` if it was not measured
    write: Callable[[Any], str] = formats.score
    interval: tuple[float, float] | None = None
    bound: str = ""  # "at least" or "at most", where the value is only that
    better: int = 0  # 1 if higher is better, -1 if lower is, 0 if neither
    competes: bool = True  # whether it may be marked as the best of its column

    @classmethod
    def of(cls, cell: NamedCell, column: str) -> Self:
        scored = column != "entropy" and column in (*QUALITY_COLUMNS, cell["metric"])
        better = -1 if column in (*_COSTS, *LOWER_IS_BETTER) else int(scored or column == "tokens_per_second")
        interval = None if cell[column] is None else cell.interval(column)
        competes = cell.valid and not cell["warning"]
        return cls(cell[column], formats.writer(column), interval, better=better, competes=competes)

    @property
    def text(self) -> str:
        return formats.MISSING if self.value is None else f"{self.bound} {self.write(self.value)}".lstrip()

    @property
    def span(self) -> str:
        """The interval. A ratio's sign is not repeated in it."""
        return "\N{EN DASH}".join(self.write(end).removesuffix(formats.TIMES) for end in self.interval or ())


class Words(str):
    """Text that a paper words differently. A column that is empty there is left out."""

    in_paper: str

    def __new__(cls, text: str, in_paper: str) -> Self:
        words = super().__new__(cls, text)
        words.in_paper = in_paper
        return words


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
    conditions: str = ""  # which tell it from other tables of its title
    setup: str = ""  # task, hardware and batch size, for a caption that must stand alone
    grouped: bool = False  # rows compete only with those that have the same first value
    narrow: bool = False  # it must fit one column of a paper
    page_only: bool = False  # neither a terminal nor a paper shows it

    @property
    def full_title(self) -> str:
        return ": ".join(filter(None, (self.title, self.conditions)))

    @property
    def columns(self) -> list[tuple[Value, ...]]:
        return list(zip(*self.rows, strict=True))

    @property
    def numeric(self) -> list[bool]:
        return [any(isinstance(value, Number) for value in column) for column in self.columns]
