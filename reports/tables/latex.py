"""A table as floats that fit a two-column paper. They need the packages booktabs and array."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from reports.tables.model import Table
from reports.tables.paper_columns import Column, in_paper, paper_columns
from reports.tables.tex_text import LINE_POINTS, POINTS, escaped, pieces, width, wrapped

COLUMN_POINTS, PAGE_POINTS = 234, 487  # just under 3.25 and 6.75 inches
_MOST_LINES = 48  # of one float, which leaves room for its caption on a page
_BOLD, _SMALL = 1.16, 0.95  # the widths of bold and of 7 pt text, against plain
_GAP, _EASY_GAP, _WIDEST_GAP = 4, 6, 12  # points between columns
_LEAST_WRAPPED, _EASY_WRAPPED = 38, 56  # points for a column of wrapped text

Intervals = Literal["beside", "beneath", "none"]


@dataclass(frozen=True)
class _Set:
    """A column as it is typeset."""

    column: Column
    intervals: Intervals

    @property
    def title(self) -> str:
        return self.column.heading + self.column.arrow

    @cached_property
    def full(self) -> float:
        """Its width if no value is wrapped. Headings wrap between words."""
        column, widths = self.column, [width(word.strip()) for word in pieces(self.title)]
        for row, (text, span) in enumerate(zip(column.texts, column.spans, strict=True)):
            value, small = width(text) * (_BOLD if row in column.best else 1), _SMALL * width(span)
            beside = value + width(" ()") * bool(span) + small
            widths.append({"beside": beside, "beneath": max(value, small), "none": value}[self.intervals])
        return max(widths)

    @cached_property
    def least(self) -> float:
        if self.column.numeric:
            return self.full
        words = (piece.strip() for text in (self.title, *self.column.texts) for piece in pieces(text))
        return min(self.full, max(_LEAST_WRAPPED, *map(width, words)))

    def heading(self, points: float) -> str:
        lines = wrapped(self.title, points)
        arrows = {"\N{UPWARDS ARROW}": r"\,${\uparrow}$", "\N{DOWNWARDS ARROW}": r"\,${\downarrow}$"}
        return _stacked([escaped(line, False).translate(str.maketrans(arrows)) for line in lines], "b", self.side)

    @property
    def side(self) -> str:
        return "r" if self.column.numeric else "l"

    def specifier(self, points: float) -> str:
        return self.side if points >= self.full else rf">{{\raggedright\arraybackslash}}p{{{points:.1f}pt}}"

    def value(self, row: int, points: float) -> str:
        text, span = escaped(self.column.texts[row], points < self.full), escaped(self.column.spans[row], False)
        text = rf"\textbf{{{text}}}" if row in self.column.best else text
        if not span or self.intervals == "none":
            return text
        small = r"{\fontsize{7}{8}\selectfont "
        return (
            f"{text} {small}({span})}}"
            if self.intervals == "beside"
            else _stacked([text, f"{small}{span}}}"], "t", "r")
        )

    def lines(self, row: int, points: float) -> int:
        if points < self.full:
            return len(wrapped(self.column.texts[row], points))
        return 1 + (self.intervals == "beneath" and bool(self.column.spans[row]))


def _stacked(lines: list[str], aligned: str, side: str) -> str:
    if len(lines) == 1:
        return lines[0]
    return rf"\begin{{tabular}}[{aligned}]{{@{{}}{side}@{{}}}}" + r"\\".join(lines) + r"\end{tabular}"


def as_latex(table: Table, label: str) -> str:
    """One float, or several where the rows are too many for a page or the columns too many for its width."""
    columns, constants = paper_columns(table)
    parts, points = _arrange(columns, table.narrow)
    shown = [each for part in parts for each in part]
    notes = [f"{in_paper(table.title)}.", table.setup, table.caption, constants]
    if any(each.intervals != "none" and any(each.column.spans) for each in shown):
        notes.append("Ranges are 95% intervals.")
    if any(each.column.best for each in shown):
        notes.append("The best value is in bold.")
    groups = [in_paper(row[0]) if table.grouped else "" for row in table.rows]
    kind, floats = "table" if points == COLUMN_POINTS else "table*", []
    for number, tabular in enumerate(each for part in parts for each in _tabulars(part, points, groups)):
        caption = f"{in_paper(table.title)}, continued." if number else " ".join(notes)
        floats.append(
            f"\\begin{{{kind}}}[tp]\n\\sloppy\n\\caption{{{escaped(caption)}}}\n"
            + f"\\label{{tab:{label}}}\n" * (not number)
            + f"\\medskip\\centering\\fontsize{{{POINTS}}}{{{LINE_POINTS}}}\\selectfont\n{tabular}\\end{{{kind}}}\n"
        )
    return "".join(floats)


def _arrange(columns: list[Column], narrow: bool) -> tuple[list[list[_Set]], int]:
    """The plainest arrangement that fits, and its width. The last resort is several parts, each with some columns."""
    ways: tuple[Intervals, ...] = ("beside", "beneath", "none")
    beside, beneath, bare = ([_Set(each, way) for each in columns] for way in ways)
    # Each try is a set of columns, a width, and how narrow text may be wrapped to reach it.
    tries = [(beside, COLUMN_POINTS, math.inf), (beneath, COLUMN_POINTS, _EASY_WRAPPED if narrow else math.inf)]
    for chosen, points, wrapped_to in tries + [(beside, PAGE_POINTS, math.inf)] * (not narrow):
        if _total([min(each.full, max(each.least, wrapped_to)) for each in chosen], _EASY_GAP) <= points:
            return [chosen], points
    chosen, points = (bare, COLUMN_POINTS) if narrow else (beneath, PAGE_POINTS)
    first = next((index for index, each in enumerate(chosen) if each.column.numeric), 0)
    names = chosen[: min(first, 2)] or chosen[:1]  # which every part repeats
    parts = [list(names)]
    for each in chosen[len(names) :]:
        if len(parts[-1]) > len(names) and _total([other.least for other in (*parts[-1], each)]) > points:
            parts.append(list(names))
        parts[-1].append(each)
    return parts, points


def _total(widths: list[float], gap: float = _GAP) -> float:
    return sum(widths) + gap * (len(widths) - 1)


def _widths(part: list[_Set], points: int) -> list[float]:
    """Spare room goes first to the columns that need least of it, so that few are wrapped, and then to headings."""
    widths = [each.least for each in part]
    for wants in ([each.full for each in part], [width(each.title) for each in part]):
        needy = sorted((wants[index] - own, index) for index, own in enumerate(widths) if wants[index] > own)
        for served, (need, index) in enumerate(needy):
            spare = max(points - _total(widths, _EASY_GAP), 0) / (len(needy) - served)
            widths[index] = wants[index] if need <= spare else widths[index] + spare
    return widths


def _tabulars(part: list[_Set], points: int, groups: list[str]) -> Iterator[str]:
    """As many as it takes for each to fit a page."""
    sized = list(zip(part, _widths(part, points), strict=True))
    gap = min(_GAP + (points - _total([own for _, own in sized])) / max(len(part) - 1, 1), _WIDEST_GAP)
    opening = (
        f"\\setlength{{\\tabcolsep}}{{{int(gap * 5) / 10}pt}}\n"
        f"\\begin{{tabular}}{{@{{}}{''.join(each.specifier(own) for each, own in sized)}@{{}}}}\n\\toprule\n"
        f"{' & '.join(each.heading(own) for each, own in sized)} \\\\\n\\midrule\n"
    )
    heights = [max(each.lines(row, own) for each, own in sized) for row in range(len(groups))]
    bodies, used, tall = [""], 0.0, max(heights) > 1
    for row, (name, lines) in enumerate(zip(groups, heights, strict=True)):
        if used and used + lines > _MOST_LINES:
            bodies, used = [*bodies, ""], 0
        if used and name != groups[row - 1]:
            bodies[-1], used = bodies[-1] + "\\midrule\n", used + 1
        elif used and tall:  # or an interval would stand as near to the next row as to its own
            bodies[-1], used = bodies[-1] + "\\addlinespace[3pt]\n", used + 3 / LINE_POINTS
        bodies[-1] += " & ".join(each.value(row, own) for each, own in sized) + " \\\\\n"
        used += lines
    return (f"{opening}{body}\\bottomrule\n\\end{{tabular}}\n" for body in bodies)
