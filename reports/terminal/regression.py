"""A comparison of two runs, as a table, as Markdown for a pull request, and as JSON."""

import json
from typing import Any

from rich.console import Console
from rich.text import Text

from harness.gate.comparison import Comparison
from harness.gate.statistics import IMPROVED, INCONCLUSIVE, REGRESSED, UNCHANGED
from harness.store.folder import records
from reports import formats
from reports.cells import NamedCell
from reports.tables.exports import as_markdown, markdown_text
from reports.tables.model import Number, Table, Value
from reports.terminal.tables import lay_out

_COLOURS = {REGRESSED: "red", IMPROVED: "green", INCONCLUSIVE: "yellow", UNCHANGED: "green"}
_LONGEST_QUOTE = 300


def as_json(comparison: Comparison) -> str:
    tables = {name: records(getattr(comparison, name)) for name in ("measures", "outputs")}
    return json.dumps({"verdict": comparison.verdict, **tables, "notes": comparison.notes}, indent=2)


def pull_request_text(comparison: Comparison) -> str:
    lines = "".join(f"- {markdown_text(line)}\n" for line in _remarks(comparison))
    return f"### ncm-bench: {comparison.verdict}\n\n{as_markdown(_table(comparison))}\n{lines}"


def print_comparison(comparison: Comparison, console: Console) -> None:
    console.print(lay_out(_table(comparison), with_intervals=True))
    console.print(Text("\n".join(_remarks(comparison))))
    console.print(Text(f"Verdict: {comparison.verdict}", f"bold {_COLOURS[comparison.verdict]}"))


def _table(comparison: Comparison) -> Table:
    """Every time, and whatever else is not just as it was."""
    shown = [row for row in records(comparison.measures) if row["measure"] == "seconds" or not _same(row)]
    return Table("", "", "", ["Cell", "Measure", "Base", "New", "New / base", "Verdict"], list(map(_row, shown)))


def _same(row: dict[str, Any]) -> bool:
    return row["verdict"] == UNCHANGED and row["base"] == row["new"]


def _row(row: dict[str, Any]) -> list[Value]:
    values = [Number(row[side], formats.writer(row["measure"])) for side in ("base", "new")]
    ratio = Number(row["ratio"], "{:.3f}".format, None if row["low"] is None else (row["low"], row["high"]))
    return [NamedCell(row).label_with_batch, formats.heading(row["measure"]), *values, ratio, row["verdict"]]


def _remarks(comparison: Comparison) -> list[str]:
    rows, changes = records(comparison.measures), records(comparison.outputs)
    lines = [f"{NamedCell(row).label_with_batch}: {row['reason']}." for row in rows if row["measure"] == "status"]
    doubts = dict.fromkeys(row["reason"] for row in rows if row["verdict"] == INCONCLUSIVE)
    lines += [f"Inconclusive: {'; '.join(doubts)}."] * bool(doubts)
    if same := sum(_same(row) for row in rows if row["measure"] != "seconds"):
        lines.append(f"Measures that are exactly as they were, and not listed: {same}.")
    if not changes:
        return [*lines, "No output changed.", *comparison.notes]
    lines += [
        f"{NamedCell(each).label_with_batch}: {each['changed']:,} of {each['samples']:,} outputs changed."
        for each in changes
    ]
    first = changes[0]
    lines.append(f"The first is sample {first['index']} of {NamedCell(first).label_with_batch}.")
    quotes = ((key, formats.shortened(first[key], _LONGEST_QUOTE)) for key in ("input", "base", "new"))
    return [
        *lines,
        *(f"{key.capitalize()}: {text!r}" for key, text in quotes if text or key != "input"),
        *comparison.notes,
    ]
