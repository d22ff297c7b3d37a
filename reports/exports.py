"""Each table as CSV, Markdown and LaTeX. Whatever a name or an output holds, it stays text in all three."""

import csv
import io
import re

from reports import formats
from reports.sheets import Sheet, Value
from reports.tables import Entry

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_LATEX = str.maketrans(
    {
        **{mark: f"\\{mark}" for mark in "&%$#_{}"},
        **{mark: f"{{{mark}}}" for mark in "[]*"},  # after a line break these would be its options
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "\N{EN DASH}": "--",
        "\N{MULTIPLICATION SIGN}": r"$\times$",
    }
)
_LONGEST_UNWRAPPED = 32  # characters in a column of LaTeX


def exported(sheet: Sheet, stem: str) -> dict[str, bytes]:
    """The files, by name."""
    return {
        f"{stem}.csv": as_csv(sheet).encode("utf-8-sig"),  # a spreadsheet takes it for UTF-8 only if it has the mark
        f"{stem}.md": as_markdown(sheet).encode(),
        f"{stem}.tex": as_latex(sheet).encode(),
    }


def as_csv(sheet: Sheet) -> str:
    """A figure's interval has two columns of its own."""
    ranged = [
        any(isinstance(each, Entry) and each.interval for each in column) for column in zip(*sheet.rows, strict=True)
    ]
    ends = [["", " low", " high"] if wide else [""] for wide in ranged]
    rows = [[_inert(heading + end) for heading, own in zip(sheet.headings, ends, strict=True) for end in own]]
    for row in sheet.rows:
        rows.append([field for value, own in zip(row, ends, strict=True) for field in _fields(value)[: len(own)]])
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue()


def as_markdown(sheet: Sheet) -> str:
    def line(values: list[Value] | list[str]) -> str:
        return f"| {' | '.join(markdown_text(_text(value)) for value in values)} |\n"

    rule = f"|{'|'.join('--:' if numeric else '---' for numeric in sheet.numeric)}|\n"
    return line(sheet.headings) + rule + "".join(map(line, sheet.rows))


def markdown_text(text: str) -> str:
    """On a code host, a bare @ would notify someone, and a bare # link to a ticket."""
    escaped = re.sub(r"[\\`*_\[\]<>|$&~]", r"\\\g<0>", " ".join(text.split()))
    return re.sub(r"[@#](?=\w)", "\\g<0>&#8203;", escaped)


def as_latex(sheet: Sheet) -> str:
    """A `tabular` for the booktabs package."""

    def line(values: list[Value] | list[str]) -> str:
        return " & ".join(_text(value).translate(_LATEX) for value in values) + " \\\\\n"

    long = [max(len(_text(value)) for value in column) > _LONGEST_UNWRAPPED for column in zip(*sheet.rows, strict=True)]
    kinds = zip(sheet.numeric, long, strict=True)
    columns = "".join("r" if numeric else "p{4cm}" if wraps else "l" for numeric, wraps in kinds)
    body = f"\\toprule\n{line(sheet.headings)}\\midrule\n{''.join(map(line, sheet.rows))}\\bottomrule\n"
    return f"\\begin{{tabular}}{{{columns}}}\n{body}\\end{{tabular}}\n"


def _text(value: Value) -> str:
    text = value if isinstance(value, str) else value.value + f" ({value.interval})" * bool(value.interval)
    return " ".join(text.split())


def _fields(value: Value) -> list[str]:
    if isinstance(value, str):
        return [_inert(value), "", ""]
    low, _, high = value.interval.partition(formats.MISSING)
    return [_number(each) for each in (value.value, low, high)]


def _number(text: str) -> str:
    plain = text.replace(",", "").removesuffix("\N{MULTIPLICATION SIGN}")
    return plain if re.fullmatch(r"-?\d+\.?\d*(e[-+]\d+)?", plain) else "" if text == formats.MISSING else _inert(text)


def _inert(text: str) -> str:
    return "'" + text if text.lstrip(" ").startswith(_FORMULA_STARTS) else text
