"""What all figures have in common: style, the grid of panels, the legend, axis scales and labels beside points."""

import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

STYLE: dict[str, Any] = {
    "text.parse_math": False,  # a name with dollar signs stays text
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "savefig.dpi": 200,
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#555555",
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.xmargin": 0.07,
    "axes.ymargin": 0.07,
    "grid.color": "#e6e6e6",
    "grid.linewidth": 0.6,
    "lines.linewidth": 1.3,
    "lines.markersize": 6,
    "legend.fontsize": 8,
    "legend.frameon": False,
    "legend.handlelength": 3,
}
_CHARACTERS_AN_INCH = 14
_LOG_FROM_RATIO = 8
MOST_PANELS = 9
LEVEL: dict[str, Any] = {"color": "#555555", "linestyle": (0, (5, 3)), "linewidth": 0.9}
RING: dict[str, Any] = {"color": "black", "marker": "o", "markersize": 13, "fillstyle": "none", "linestyle": "none"}
PUBLISHED: dict[str, Any] = {"color": "#555555", "marker": "x", "markersize": 7, "markeredgewidth": 1.6, "ls": "none"}


@dataclass(frozen=True)
class Plot:
    name: str
    title: str
    caption: str
    figure: Figure


def panel_grid(
    titles: list[str], legend: list[Any], columns: int, height: float, same_y: bool = True
) -> tuple[Figure, list[Axes]]:
    """A panel for each title, `height` inches high, over a legend. The figure grows to hold the legend."""
    columns = min(columns, len(titles))
    rows, width = math.ceil(len(titles) / columns), max(5.6, 3.5 * columns)
    figure = Figure(figsize=(width, rows * height), layout="constrained")
    FigureCanvasAgg(figure)
    panels: list[Axes] = []
    for index, title in enumerate(titles):
        panels.append(figure.add_subplot(rows, columns, index + 1, sharey=panels[0] if panels and same_y else None))
        panels[-1].set_title(textwrap.fill(title, round((width / columns - 0.7) * _CHARACTERS_AN_INCH)))
    figure.set_figheight(rows * height + _add_legend(figure, legend))
    return figure, panels


def _add_legend(figure: Figure, handles: list[Line2D]) -> float:
    """Add the legend with as many columns as fit, and give its height in inches."""
    labels = [textwrap.fill(str(handle.get_label()), 40) for handle in handles]
    for most in range(min(len(handles), 4), 0, -1):
        columns = math.ceil(len(handles) / math.ceil(len(handles) / most))
        legend = figure.legend(handles, labels, loc="outside lower center", ncols=columns, columnspacing=1.4)
        extent = legend.get_window_extent()
        if extent.width < 0.98 * figure.bbox.width or columns == 1:
            break
        legend.remove()
    return extent.height / figure.dpi


def choose_scale(panel: Axes, which: str, values: list[float], may_be_log: bool, always_log: bool = False) -> None:
    """A log scale for values far apart, else a linear one; plain numbers on the ticks of both."""
    axis = panel.xaxis if which == "x" else panel.yaxis
    if (
        may_be_log
        and min(values) > 0
        and (ratio := max(values) / min(values)) >= (1 if always_log else _LOG_FROM_RATIO)
    ):
        panel.set(**{f"{which}scale": "log"})
        steps = (1, 2, 5) if ratio < 60 else (1, 3) if ratio < 500 else (1,)
        axis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]) if ratio < 4 else LogLocator(subs=steps, numticks=7))
        axis.set_minor_locator(NullLocator())
    else:
        axis.set_major_locator(MaxNLocator(5 if which == "x" else 6, steps=[1, 2, 5, 10]))
    axis.set_major_formatter(FuncFormatter(_tick))


def _tick(value: float, _position: int) -> str:
    """Short enough that neighbours never touch."""
    for size, suffix in ((1e6, "M"), (1e3, "k")):
        if value >= max(size, 1e4):
            return f"{value / size:g}{suffix}"
    return f"{round(value, 10) + 0:,g}"


def draw_bars(panel: Axes, bars: Sequence[tuple[Sequence[float], Sequence[float]]], colour: str) -> None:
    """Each bar is its two x and its two y."""
    xs, ys = ([value for bar in bars for value in (*bar[axis], math.nan)] for axis in (0, 1))
    panel.plot(xs, ys, color=colour, linewidth=0.9, alpha=0.7, gid="intervals")


def tag_points(panel: Axes, tags: list[tuple[str, float, float]], points: list[tuple[float, float]]) -> None:
    """Write each tag at the nearest spot clear of `points` and of other tags. The layout must be final."""
    pixels_a_point = panel.figure.dpi / 72
    angles = np.linspace(0, 2 * np.pi, 12, endpoint=False)
    offsets = np.concatenate([radius * np.c_[np.cos(angles), np.sin(angles)] for radius in range(11, 100, 9)])
    taken, frame = panel.transData.transform(points), panel.bbox.padded(-5 * pixels_a_point)
    for text, x, y in tags:
        spots = panel.transData.transform((x, y)) + offsets * pixels_a_point
        clearance = np.linalg.norm(spots[:, None] - taken, axis=2).min(axis=1) / pixels_a_point
        inside = ((spots > frame.min) & (spots < frame.max)).all(axis=1)
        best = int(np.argmax(np.minimum(clearance, 10.5) * inside))
        taken = np.vstack([taken, spots[best]])
        leader = {"arrowstyle": "-", "color": "#777777", "linewidth": 0.5, "shrinkA": 0, "shrinkB": 3}
        backing = {"facecolor": "white", "linewidth": 0, "pad": 0.5}
        centred: dict[str, Any] = {"textcoords": "offset points", "ha": "center", "va": "center", "in_layout": False}
        panel.annotate(text, (x, y), tuple(offsets[best]), fontsize=7, arrowprops=leader, bbox=backing, **centred)
