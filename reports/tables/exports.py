"""Each table as CSV, Markdown and LaTeX. Whatever a name or an output holds, it stays text in all three."""

import csv
import io
import re
from pathlib import PurePath

from reports.tables.latex import as_latex
from reports.tables.model import Table, Value

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def exported(table: Table, stem: str) -> dict[str, bytes]:
    """The files, by name."""
    files = {
        f"{stem}.csv": as_csv(table).encode("utf-8-sig"),  # a spreadsheet takes it for UTF-8 only if it has the mark
        f"{stem}.md": as_markdown(table).encode(),
    }
    return files if table.page_only else files | {f"{stem}.tex": as_latex(table, PurePath(stem).name).encode()}


def as_csv(table: Table) -> str:
    """Numbers are not rounded. An interval's ends, and the words that make a number a bound, have their own columns."""
    columns: list[list[object]] = []
    for heading, values in zip(table.headings, table.columns, strict=True):
        for suffix, fields in zip(
            ("", " low", " high", " bound"), zip(*map(_fields, values), strict=True), strict=True
        ):
            if not suffix or any(field != "" for field in fields):
                columns.append([_inert(heading + suffix), *fields])
    text = io.StringIO()
    csv.writer(text).writerows(zip(*columns, strict=True))
    return text.getvalue()


def as_markdown(table: Table) -> str:
    def line(values: list[Value] | list[str]) -> str:
        return f"| {' | '.join(markdown_text(_text(value)) for value in values)} |\n"

    rule = f"|{'|'.join('--:' if numeric else '---' for numeric in table.numeric)}|\n"
    return line(table.headings) + rule + "".join(map(line, table.rows))


def markdown_text(text: str) -> str:
    """On a code host, a bare @ would notify someone, and a bare # link to a ticket."""
    escaped = re.sub(r"[\\`*_\[\]<>|$&~]", r"\\\g<0>", " ".join(text.split()))
    return re.sub(r"[@#](?=\w)", "\\g<0>&#8203;", escaped)


def _text(value: Value) -> str:
    text = value if isinstance(value, str) else value.text + f" ({value.span})" * bool(value.span)
    return " ".join(text.split())


def _fields(value: Value) -> tuple[object, ...]:
    if isinstance(value, str):
        return _inert(value), "", "", ""
    field = value.value if value.value is None or isinstance(value.value, int | float) else _inert(value.text)
    return field, *(value.interval or ("", "")), value.bound


def _inert(text: str) -> str:
    return "'" + text if text.lstrip(" ").startswith(_FORMULA_STARTS) else text
