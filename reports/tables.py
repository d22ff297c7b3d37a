"""Result tables as text, ready for the page or the console."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from harness.store.folder import Run, quality_columns
from reports import formats
from reports.cells import Cell, comparisons, real_text

COST_COLUMNS = ["nfe", "seconds", "joules", "ceiling_share", "rates"]
DETAIL_COLUMNS = ["flops", "ceiling", "other_calls", "repeats", "compile_seconds", "watts", "idle_watts", "peak_memory"]
# Gen PPL rewards dull, repetitive text, so it is never shown without these.
BESIDE_GEN_PPL = ["entropy", "repetition", "duplication"]
_QUALIFIERS = ["empty", "truncated", "truncated_outputs"]

_FORMATS: dict[str, Callable[[Any], str]] = {
    **dict.fromkeys(["nfe", "repeats", *_QUALIFIERS], formats.count),
    **dict.fromkeys(["seconds", "compile_seconds", "joules", "watts", "idle_watts"], formats.amount),
    **dict.fromkeys(["flops", "ceiling"], formats.scaled),
    "ceiling_share": formats.amount,
    "peak_memory": formats.mebibytes,
    "other_calls": lambda text: ", ".join(f"{name} {formats.count(n)}" for name, n in json.loads(text).items()),
    "rates": lambda text: ", ".join(f"{name} {percent:.0f}%" for name, percent in json.loads(text).items()),
}


@dataclass(frozen=True)
class Entry:
    value: str
    interval: str


@dataclass(frozen=True)
class Row:
    number: str
    model: str
    settings: str
    status: str  # a cell's, or "real" for held-out text
    reason: str
    warning: str
    entries: list[Entry]


@dataclass(frozen=True)
class Table:
    conditions: str
    headings: list[str]
    rows: list[Row]


def entry(cell: Cell, column: str) -> Entry:
    if cell[column] is None:
        return Entry(formats.MISSING, "")
    write = _FORMATS.get(column, formats.score)
    interval = cell.interval(column)
    return Entry(write(cell[column]) or "none", formats.span(*map(write, interval)) if interval else "")


def headline_scores(run: Run) -> list[str]:
    """The score that ranks outputs, with those needed to read it."""
    metric = run.info["task"]["metric"]
    return [metric, *(BESIDE_GEN_PPL if metric == "gen_ppl" else [])]


def result_columns(run: Run) -> list[str]:
    """Cost, the headline, then every other score, and the counts that qualify them."""
    scores = [name for name in quality_columns(run.results) if name not in ("gen_ppl", *BESIDE_GEN_PPL)]
    columns = [*COST_COLUMNS, *headline_scores(run), *scores, "gen_ppl", *BESIDE_GEN_PPL, *_QUALIFIERS]
    return list(dict.fromkeys(columns))


def tables(run: Run, cells: list[Cell], columns: list[str]) -> list[Table]:
    """A table for each set of comparable cells, without the columns that no cell has."""
    present = {column for column in columns if any(cell[column] is not None for cell in cells)}
    if "gen_ppl" in present:
        present.update(["entropy", "repetition"])
    shown = [column for column in columns if column in present]
    real, closing = real_text(run), []
    if real and any(real[column] is not None for column in shown):
        closing = [Row("", "Real text", "", "real", "", "", [entry(real, column) for column in shown])]
    return [
        Table(
            conditions, [formats.heading(column) for column in shown], [_row(cell, shown) for cell in alike] + closing
        )
        for conditions, alike in comparisons(cells).items()
    ]


def _row(cell: Cell, columns: list[str]) -> Row:
    return Row(
        str(cell["cell"]),
        cell.model,
        formats.pairs(cell.settings),
        cell["status"],
        cell["reason"] or "",
        cell["warning"] or "",
        [entry(cell, column) for column in columns],
    )
