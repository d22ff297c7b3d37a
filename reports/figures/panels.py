"""Panels of scores that may come from several runs, in which a published score is always an open mark."""

import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Self

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from reports import formats
from reports.cells import NamedCell
from reports.figures.canvas import LEVEL, choose_scale, draw_bars, fix_layout, panel_grid
from reports.figures.marks import draw_marks, tag_points
from reports.figures.series import Looks

_SPARE_MARKERS = ("<", ">", "h", "*", "p", "X", "v", "P")
_DASHES = ("-", "--", ":", "-.")
_PUBLISHED_LEVEL = (0, (1, 1.5))


@dataclass(frozen=True)
class Mark:
    x: float | None  # `None` draws a level across the panel
    y: float
    interval: tuple[float, float] | None = None
    published: bool = False
    tag: str = ""

    @classmethod
    def of(cls, cell: NamedCell, x: float | None, column: str, tag: str = "") -> Self:
        return cls(x, cell[column], cell.interval(column), bool(cell["published"]), tag)


@dataclass(frozen=True)
class Curve:
    label: str
    method: str
    marks: list[Mark]
    joined: list[list[Mark]] = field(default_factory=list)  # each list is one line


@dataclass(frozen=True)
class Panel:
    title: str
    x_label: str
    y_label: str
    curves: list[Curve]
    log_x: bool = False
    log_y: bool = False
    ticks: dict[float, str] | None = None  # where x has a few named values
    real: float | None = None  # what real text scores
    least_span: float = 0  # of y, as a fraction of its values, so that a trifle does not fill the panel

    @property
    def marks(self) -> list[Mark]:
        return [mark for curve in self.curves for mark in curve.marks]


def lines_of(cells: Iterable[NamedCell], mark: Callable[[NamedCell], Mark]) -> list[Mark]:
    """The measured ones from left to right, so that no line doubles back."""
    return sorted((mark(cell) for cell in cells if not cell["published"]), key=lambda each: each.x or 0)


def draw_panels(panels: list[Panel | None], looks: Looks, columns: int, height: float = 1.85) -> Figure:
    """`None` leaves a gap."""
    drawn = [panel for panel in panels if panel]
    styles = _styles([curve for panel in drawn for curve in panel.curves], looks)
    titles = [panel.title if panel else "" for panel in panels]
    figure, axes = panel_grid(titles, _legend(drawn, styles), columns, height + 0.3 * (len(panels) == 1), same_y=False)
    pairs = []
    for panel, own in zip(panels, axes, strict=True):
        if panel:
            _draw_lines(panel, own, styles)
            pairs.append((panel, own))
        else:
            own.remove()
    fix_layout(figure)
    for panel, own in pairs:
        kinds = [
            (points, styles[curve.label] | {"fillstyle": "none" if published else "full"})
            for curve, published in itertools.product(panel.curves, (False, True))
            if (points := [(m.x, m.y) for m in curve.marks if m.x is not None and m.published == published])
        ]
        draw_marks(own, kinds)
        if tags := [(mark.tag, mark.x, mark.y) for mark in panel.marks if mark.tag and mark.x is not None]:
            tag_points(own, tags, [point for points, _ in kinds for point in points])
    return figure


def _styles(curves: list[Curve], looks: Looks) -> dict[str, dict[str, Any]]:
    """By label. Those of one method have its colour, and differ in marker and dashes."""
    styles: dict[str, dict[str, Any]] = {}
    for curve in curves:
        colour, marker = looks.get(curve.method, ("#555555", "o"))
        before = sum(style["color"] == colour for style in styles.values())
        marker = _SPARE_MARKERS[(before - 1) % len(_SPARE_MARKERS)] if before else marker
        styles.setdefault(curve.label, {"color": colour, "marker": marker, "linestyle": _DASHES[before % len(_DASHES)]})
    return styles


def _legend(panels: list[Panel], styles: dict[str, dict[str, Any]]) -> list[Line2D]:
    marks = [mark for panel in panels for mark in panel.marks]
    legend = [Line2D([], [], label=formats.shortened(label, 80), **style) for label, style in styles.items()]
    if any(mark.published and mark.x is not None for mark in marks):
        open_mark: dict[str, Any] = {"color": "black", "marker": "o", "fillstyle": "none", "linestyle": "none"}
        legend.append(Line2D([], [], label="Open: published score", **open_mark))
    if any(mark.x is None for mark in marks):
        legend.append(Line2D([], [], label="Published score, not timed", color="black", linestyle=_PUBLISHED_LEVEL))
    if any(panel.real for panel in panels):
        legend.append(Line2D([], [], label="Real text", **LEVEL))
    return legend


def _draw_lines(panel: Panel, axes: Axes, styles: dict[str, dict[str, Any]]) -> None:
    """Everything but the marks, which need the final layout."""
    for curve in panel.curves:
        style = styles[curve.label]
        for line in curve.joined:
            axes.plot([m.x for m in line], [m.y for m in line], **style | {"marker": "none"}, gid="line")  # type: ignore[arg-type]
        for mark in (each for each in curve.marks if each.x is None):
            axes.axhline(mark.y, color=style["color"], linestyle=_PUBLISHED_LEVEL, gid="level")
        draw_bars(
            axes, [([m.x] * 2, m.interval) for m in curve.marks if m.interval and m.x is not None], style["color"]
        )
    if panel.real:
        axes.axhline(panel.real, **LEVEL)
    xs = [mark.x for mark in panel.marks if mark.x is not None]
    ys = [mark.y for mark in panel.marks] + ([panel.real] if panel.real else [])
    axes.update_datalim([(xs[0] if mark.x is None else mark.x, mark.y) for mark in panel.marks if xs])
    middle = (min(ys) + max(ys)) / 2
    axes.update_datalim([(x, middle * (1 + side * panel.least_span / 2)) for x in xs[:1] for side in (-1, 1)])
    choose_scale(axes, "x", xs or [1], panel.log_x)
    choose_scale(axes, "y", ys, panel.log_y)
    axes.margins(0.1)
    axes.autoscale_view()
    if panel.ticks:
        crowded = sum(map(len, panel.ticks.values())) > 40
        axes.set_xticks(list(panel.ticks), list(panel.ticks.values()), rotation=25 * crowded)
        axes.set_xlim(min(panel.ticks) - 0.5, max(*panel.ticks, *xs) + 0.5)
    elif not xs:
        axes.set_xticks([])
    logs = {"x": axes.get_xscale() == "log", "y": axes.get_yscale() == "log"}
    axes.set(xlabel=panel.x_label + ", log" * logs["x"], ylabel=panel.y_label + ", log" * logs["y"])
