"""What a paper shows of a table: its columns that vary, with the best value of each marked."""

import math
from dataclasses import dataclass

from reports import formats
from reports.tables.model import Number, Table, Value, Words

_ARROWS = {1: "\N{UPWARDS ARROW}", -1: "\N{DOWNWARDS ARROW}", 0: ""}


@dataclass(frozen=True)
class Column:
    heading: str
    arrow: str  # which way is better
    numeric: bool
    texts: list[str]
    spans: list[str]
    best: set[int]  # rows


def in_paper(value: Value) -> str:
    return value.text if isinstance(value, Number) else value.in_paper if isinstance(value, Words) else value


def paper_columns(table: Table) -> tuple[list[Column], str]:
    """The columns to show, and a sentence on those that are the same in every row."""
    groups = [in_paper(row[0]) if table.grouped else "" for row in table.rows]
    every = [_column(heading, values, groups) for heading, values in zip(table.headings, table.columns, strict=True)]
    filled = [column for column in every if set(column.texts) - {"", formats.MISSING}]
    varying = [column for column in filled if len(_stated(column)) > 1 or not _may_go(column)]
    if len(varying) < 2:  # as with one row
        return filled, ""
    same = [f"{column.heading} {_stated(column)[0].rstrip('.')}" for column in filled if column not in varying]
    return varying, f"The same in every row: {'; '.join(same)}." * bool(same)


def _stated(column: Column) -> list[str]:
    both = zip(column.texts, column.spans, strict=True)
    return list({text + f" ({span})" * bool(span) for text, span in both if text != formats.MISSING})


def _may_go(column: Column) -> bool:
    """One value among dashes says which row it was measured for."""
    return sum(text != formats.MISSING for text in column.texts) > 1


def _column(heading: str, values: tuple[Value, ...], groups: list[str]) -> Column:
    numbers = {row: value for row, value in enumerate(values) if isinstance(value, Number)}
    directions = {number.better for number in numbers.values() if number.value is not None and number.competes}
    directions = directions or {number.better for number in numbers.values() if number.value is not None}
    better = directions.pop() if len(directions) == 1 else 0
    rivals: dict[str, dict[int, Number]] = {}
    for row, number in numbers.items():
        if better and number.competes and isinstance(number.value, int | float) and math.isfinite(number.value):
            rivals.setdefault(groups[row], {})[row] = number
    best: set[int] = set()
    for own in rivals.values():
        top = max(own.values(), key=lambda number: better * number.value).text
        level = {row for row, number in own.items() if number.text == top}  # what reads the same is marked the same
        best |= level if len(level) < len(own) else set()
    spans = [numbers[row].span if row in numbers else "" for row in range(len(values))]
    return Column(in_paper(heading), _ARROWS[better], bool(numbers), list(map(in_paper, values)), spans, best)
