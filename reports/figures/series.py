"""Which cells form one line of a plot, and how that line looks."""

import itertools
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
_MOST_SOLID = 100  # cells of one batch size; more are dense
_MOST_SERIES, _MOST_DENSE_SERIES = 26, 8
_OUTLINE = {"fillstyle": "none", "markersize": 3, "markeredgewidth": 0.5}

Looks = dict[str, tuple[str, str]]  # colour and marker, by method


@dataclass(frozen=True)
class Series:
    """A model's cells that differ only in its dial, at every batch size."""

    label: str
    cells: list[NamedCell]
    style: dict[str, Any]
    tag: str  # written beside the line where its method has more lines than there are styles
    dense: bool = False  # its marks are small outlines, which hide nothing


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
    """Too many for a legend become one cloud of outlines for each method."""
    dials = {model: _dial_of(own) for model, own in group(cells, lambda cell: cell["model"]).items()}

    def others(cell: NamedCell) -> str:
        return formats.pairs({key: value for key, value in cell.swept.items() if key != dials[cell["model"]]})

    lines = list(group(cells, lambda cell: (cell["model"], others(cell))).values())
    dense = any(len(own) > _MOST_SOLID for own in group(cells, lambda cell: cell["batch_size"]).values())
    if len(lines) > (_MOST_DENSE_SERIES if dense else _MOST_SERIES):
        return [_cloud(own, cells, looks) for own in group(cells, lambda cell: cell["method"]).values()]
    series, tags, methods = [], itertools.count(), [line[0]["method"] for line in lines]
    for line, style in zip(lines, variant_styles(methods, looks), strict=True):
        dial = dials[line[0]["model"]]
        values = list(dict.fromkeys(cell.swept[dial] for cell in line)) if dial else []
        label = line[0].short(cells, ", ".join(filter(None, [others(line[0]), _values(dial, values)])))
        tag = _letters(next(tags)) if methods.count(line[0]["method"]) > len(_VARIANTS) else ""
        style |= {} if len(values) > 1 else {"linestyle": "none"}
        series.append(Series(label, line, style | _OUTLINE if dense else style, tag, dense))
    return series


def _dial_of(cells: list[NamedCell]) -> str:
    """The setting along which a model's line runs: its steps, or else the swept number with the most values."""
    values = {key: [cell.swept[key] for cell in cells] for key in cells[0].swept}
    numeric = [
        key for key, own in values.items() if all(type(each) in (int, float) or each == "default" for each in own)
    ]
    stated = [key for key in numeric if key == "steps" or len(set(values[key]) - {"default"}) > 1]
    return max(stated, key=lambda key: (key == "steps", len(set(values[key]))), default="")


def _values(dial: str, values: list[Any]) -> str:
    """`steps=1, 2, 5`, or `steps=1 to 12` where they are many."""
    numbers = [f"{each:g}" for each in sorted(each for each in values if each != "default")]
    shown = [f"{numbers[0]} to {numbers[-1]}"] if len(numbers) > 4 else numbers
    return f"{dial}={', '.join(shown + ['default'] * ('default' in values))}" * bool(values)


def _cloud(cells: list[NamedCell], among: list[NamedCell], looks: Looks) -> Series:
    colour, marker = looks[cells[0]["method"]]
    names = list(dict.fromkeys(cell.short(among, settings="") for cell in cells))
    label = formats.listed(names) if len(names) < 3 else f"{len(names)} models of {cells[0]['method']}"
    style = {"color": colour, "marker": marker, "linestyle": "none", **_OUTLINE}
    return Series(label, cells, style, "", dense=True)


def _letters(number: int) -> str:
    """A to Z, then AA: letters, since numbers name cells."""
    return (_letters(number // 26 - 1) if number >= 26 else "") + chr(ord("A") + number % 26)
