"""What all figures have in common: style, the grid of panels, the legend, and the scales of axes."""

import math
import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.text import Text
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from reports import formats
from reports.cells import RANDOM_WEIGHTS, NamedCell, all_random, group

STYLE: dict[str, Any] = {
    "text.parse_math": False,  # a name with dollar signs stays text
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "savefig.dpi": 240,
    "figure.constrained_layout.hspace": 0.07,
    # The first is a Times, as papers are set in, and is much quicker to embed than the second.
    "font.family": ["STIXGeneral", "DejaVu Sans"],
    "font.size": 8,
    "axes.titlesize": 9,
    "axes.labelsize": 8.5,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#555555",
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.xmargin": 0.07,
    "axes.ymargin": 0.07,
    "grid.color": "#e6e6e6",
    "grid.linewidth": 0.6,
    "lines.linewidth": 1.1,
    "lines.markersize": 4.5,
    "lines.markeredgewidth": 0.8,
    "legend.fontsize": 8,
    "legend.frameon": False,
    "legend.handlelength": 2.2,
    "legend.handletextpad": 0.5,
    "legend.labelspacing": 0.35,
    "legend.borderpad": 0,
}
COLUMN_INCHES, PAGE_INCHES = 3.25, 6.75  # the widths of a two-column paper
_TALLEST_LEGEND = 1.5  # inches, under a figure of one column
_CHARACTERS_AN_INCH = 16  # of a title
_LOG_FROM_RATIO = 8
MOST_PANELS = 9
LEVEL: dict[str, Any] = {"color": "#555555", "linestyle": (0, (5, 3)), "linewidth": 0.9}
RING: dict[str, Any] = {"color": "black", "marker": "o", "markersize": 10, "fillstyle": "none", "linestyle": "none"}
PUBLISHED: dict[str, Any] = {"color": "#555555", "marker": "x", "markersize": 5, "markeredgewidth": 1.2, "ls": "none"}


@dataclass(frozen=True)
class Plot:
    name: str
    title: str
    caption: str
    figure: Figure


def panel_grid(
    titles: list[str], legend: list[Any], columns: int, height: float, same_y: bool = True, wide: bool = False
) -> tuple[Figure, list[Axes]]:
    """A panel for each title, `height` inches high, over a legend. Panels side by side take the width of a page."""
    columns = min(columns, len(titles))
    rows = math.ceil(len(titles) / columns)
    for width in (COLUMN_INCHES, PAGE_INCHES)[wide or columns > 1 :]:
        figure = Figure(figsize=(width, rows * height), layout="constrained")
        FigureCanvasAgg(figure)
        if (legend_height := _add_legend(figure, legend)) <= _TALLEST_LEGEND:
            break
    panels: list[Axes] = []
    for index, title in enumerate(titles):
        panels.append(figure.add_subplot(rows, columns, index + 1, sharey=panels[0] if panels and same_y else None))
        panels[-1].set_title(wrap_title(title, round((width / columns - 0.55) * _CHARACTERS_AN_INCH)))
    figure.set_figheight(rows * height + legend_height)
    return figure, panels


def wrap_title(title: str, characters: int) -> str:
    """At its commas, where that is enough."""
    lines: list[str] = []
    for part in re.split("(?<=,) ", title):
        joins = lines and len(f"{lines[-1]} {part}") <= characters
        lines += [f"{lines.pop()} {part}"] if joins else textwrap.wrap(part, characters)
    return "\n".join(lines)


def _add_legend(figure: Figure, handles: list[Line2D]) -> float:
    """Add the legend with as many columns as fit, and give its height in inches."""
    if not handles:
        return 0
    labels = [textwrap.fill(str(handle.get_label()), 46) for handle in handles]
    lengths = [max(map(len, label.split("\n"))) for label in labels]
    room = figure.get_figwidth() / (0.35 + 0.05 * sum(lengths) / len(lengths))  # a generous guess saves tries
    counts = range(max(1, min(int(room), 4)), 0, -1)
    for columns in dict.fromkeys(math.ceil(len(handles) / math.ceil(len(handles) / most)) for most in counts):
        legend = figure.legend(handles, labels, loc="outside lower center", ncols=columns, columnspacing=1.2)
        _tighten(legend)
        extent = legend.get_window_extent()
        if extent.width < 0.98 * figure.bbox.width or columns == 1:
            break
        legend.remove()
    return extent.height / figure.dpi


def _tighten(artist: Artist) -> None:
    """The font leaves room between lines for mathematics, and no style setting changes that."""
    for text in artist.findobj(Text):
        text.set_linespacing(1.0)


def fix_layout(figure: Figure) -> Figure:
    """Lay it out once, for both file formats and for whatever is positioned by distances on the page."""
    _tighten(figure)
    figure.get_layout_engine().execute(figure)  # type: ignore[union-attr]
    figure.set_layout_engine(None)
    return figure


def titles_of(groups: list[list[NamedCell]], batch_size: bool = True) -> list[str]:
    """For a panel of each group: its task, and whatever else tells it from the others. A caption has the rest."""
    every = [cell for own in groups for cell in own]
    varying = [key for key in ("engine", "precision", "device") if len({cell[key] for cell in every}) > 1]
    sizes = [[f"batch size {own[0]['batch_size']}"] * batch_size for own in groups]
    return [
        ", ".join([own[0]["task"], *size, *(own[0][key] for key in varying), *[RANDOM_WEIGHTS] * all_random(every)])
        for own, size in zip(groups, sizes, strict=True)
    ]


def left_out(cells: list[NamedCell], drawn: list[NamedCell], usable: list[NamedCell]) -> str:
    """A sentence for the caption. `usable` are the cells that had something to draw."""
    shown, had_value = set(drawn), set(usable)

    def cause(cell: NamedCell) -> str:
        return "no room" if cell in had_value else "no value" if cell.valid else cell["status"]

    def named(some: list[NamedCell]) -> str:
        if len(some) > 3:
            return f"{len(some)} cells"
        return formats.listed([f"{cell.short(cells)} at batch size {cell['batch_size']}" for cell in some])

    causes = group((cell for cell in cells if cell not in shown), cause)
    return f" Not drawn: {'; '.join(f'{named(some)} ({why})' for why, some in causes.items())}." * bool(causes)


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
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axis.set_major_formatter(FuncFormatter(_tick))


def ratio_scale(panel: Axes, low: float, high: float) -> None:
    """A log scale of x over that range, which always has a tick at 1."""
    low, high = min(low, 1), max(high, 1)
    candidates = (
        [step * 10.0**power for power in range(-12, 13) for step in steps if low <= step * 10.0**power <= high]
        for steps in ((1, 1.25, 1.5, 2, 3, 4, 6, 8), (1, 1.5, 2, 3, 5, 7), (1, 2, 5), (1, 3), (1,))
    )
    apart = (high / low) ** 0.14  # or their labels would touch
    ticks = next((own for own in candidates if all(one * apart <= other for one, other in pairwise(own))), [1.0])
    panel.set(xscale="log", xlim=(low, high), xticks=ticks)
    panel.xaxis.set(major_formatter=FuncFormatter(_tick), minor_locator=NullLocator())


def _tick(value: float, _position: int) -> str:
    """Short enough that neighbours never touch."""
    for size, suffix in ((1e15, "P"), (1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")):
        if value >= max(size, 1e4):
            return f"{value / size:g}{suffix}"
    return f"{round(value, 10) + 0:,g}"


def draw_bars(panel: Axes, bars: Sequence[tuple[Sequence[float], Sequence[float]]], colour: str) -> None:
    """Each bar is its two x and its two y."""
    xs, ys = ([value for bar in bars for value in (*bar[axis], math.nan)] for axis in (0, 1))
    panel.plot(xs, ys, color=colour, linewidth=0.7, alpha=0.6, gid="intervals")
