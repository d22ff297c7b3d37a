"""Which cells form one line of a plot, and how that line looks."""

import itertools
import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from reports import formats
from reports.cells import NamedCell, group

# Okabe and Ito's palette, without its yellow, which is faint on white; then colours of Tol's muted one.
_BUILT_IN = {
    "ncm": ("#D55E00", "o"),
    "ar": ("#0072B2", "s"),
    "mdlm": ("#009E73", "^"),
    "duo": ("#CC79A7", "D"),
    "fmlm": ("#E69F00", "v"),
    "e2d2": ("#56B4E9", "P"),
    "aurora": ("#000000", "X"),
    "distilled_duo": ("#882255", "d"),
    "speculative": ("#332288", "p"),
}
_OTHER_COLOURS = ("#999933", "#44AA99", "#AA4499")
_OTHER_MARKERS = ("<", ">", "h", "8")
_VARIANTS = (("full", "-"), ("none", "--"), ("left", ":"), ("top", "-."))
_MOST_SERIES = 26

Looks = dict[str, tuple[str, str]]  # colour and marker, by method


@dataclass(frozen=True)
class Series:
    """A model's cells that differ only in `steps`, cheapest first, at every batch size."""

    label: str
    cells: list[NamedCell]
    style: dict[str, Any]
    tag: str  # written beside the line where its method has more lines than there are styles


def method_looks(methods: Iterable[str]) -> Looks:
    """A built-in method looks the same in every report, and any other throughout one report."""
    spare = zip(itertools.cycle(_OTHER_COLOURS), itertools.cycle(_OTHER_MARKERS))
    return {method: _BUILT_IN.get(method) or next(spare) for method in sorted(set(methods))}


def variant_styles(methods: list[str], looks: Looks) -> list[dict[str, Any]]:
    """For lines of these methods. Those of one method differ in fill and dashes."""
    variants = {method: itertools.cycle(_VARIANTS) for method in methods}
    keys = ("color", "marker", "fillstyle", "linestyle")
    return [dict(zip(keys, (*looks[method], *next(variants[method])), strict=True)) for method in methods]


def make_series(cells: list[NamedCell], looks: Looks) -> list[Series]:
    """Too many for a legend become one cloud of points for each method."""
    series, tags = [], itertools.count()
    by_method = group(cells, lambda cell: cell["method"])
    if len(group(cells, _line_of)) > _MOST_SERIES:
        styles = [style | {"linestyle": "none", "markersize": 4} for style in variant_styles(list(by_method), looks)]
        return [Series(name, own, style, "") for (name, own), style in zip(by_method.items(), styles, strict=True)]
    for method, of_method in by_method.items():
        lines = group(of_method, _line_of).values()
        for line, style in zip(lines, variant_styles([method] * len(lines), looks), strict=True):
            joined = len({cell.settings.get("steps") for cell in line}) > 1
            label = f"{line[0].model} {formats.pairs(_but_steps(line[0]))}".strip() if joined else line[0].label
            style |= {} if joined else {"linestyle": "none"}
            tag = _letters(next(tags)) if len(lines) > len(_VARIANTS) else ""
            # By NFE, because a cell with the default number of steps doesn't name it.
            series.append(Series(label, sorted(line, key=lambda cell: cell["nfe"] or 0), style, tag))
    return series


def _line_of(cell: NamedCell) -> tuple[str, str]:
    return cell["model"], json.dumps(_but_steps(cell), sort_keys=True)


def _but_steps(cell: NamedCell) -> dict[str, Any]:
    return {key: value for key, value in cell.settings.items() if key != "steps"}


def _letters(number: int) -> str:
    """A to Z, then AA: letters, since numbers name cells."""
    return (_letters(number // 26 - 1) if number >= 26 else "") + chr(ord("A") + number % 26)
