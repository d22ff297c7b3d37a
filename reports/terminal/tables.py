"""Tables in a terminal. Everything goes through `Text`, so no name is read as markup."""

from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from reports.tables.model import Table, Value

GAP = 2


def print_tables(shown: list[Table], console: Console) -> None:
    for table in (each for each in shown if not each.page_only):
        console.print()
        console.print(Text(table.full_title, "bold"))
        console.print(lay_out(table))


def lay_out(table: Table, with_intervals: bool = False) -> RichTable:
    """Without its asides, which the report has."""

    def text(value: Value) -> Text:
        if isinstance(value, str):
            return Text(value)
        return Text.assemble(value.text, (f" {value.span}".rstrip() * with_intervals, "dim"))

    kept = [index for index, heading in enumerate(table.headings) if heading not in table.asides]
    laid_out = blank_table()
    for index in kept:
        justify: Any = "right" if table.numeric[index] else "left"
        laid_out.add_column(Text(table.headings[index]), justify=justify, overflow="fold")
    for row in table.rows[: table.headline_rows]:
        laid_out.add_row(*(text(row[index]) for index in kept))
    return laid_out


def blank_table() -> RichTable:
    return RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, GAP - 1, 0, 0))
