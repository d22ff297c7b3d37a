"""Speed, energy and memory against batch size, with where the lead changes and where memory ran out."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.transforms import ScaledTranslation

from harness.store.columns import OUT_OF_MEMORY
from reports.analysis.speed_ups import Sweep
from reports.analysis.study import Study
from reports.cells import NamedCell, group, setup
from reports.figures.canvas import RING, Plot, choose_scale, draw_bars, fix_layout, left_out, panel_grid, titles_of
from reports.figures.marks import NESTING, Point, draw_marks, tag_points
from reports.figures.series import Looks, variant_styles

_MOST_LINES, _MOST_TAGS = 12, 4
_CROSSOVER: dict[str, Any] = RING | {"markersize": 8, "markeredgewidth": 0.7, "zorder": 5, "gid": "crossover"}
_FULL: dict[str, Any] = {"linestyle": (0, (1, 1.2)), "linewidth": 1.3, "gid": "out of memory"}


@dataclass(frozen=True)
class _Measure:
    noun: str
    column: str
    axis: str
    convert: Callable[[NamedCell, float], float]  # from what the column holds


_MEASURES = {
    "throughput": _Measure("Throughput", "seconds", "Samples per second", lambda cell, all_: cell["samples"] / all_),
    "latency": _Measure(
        "Latency",
        "seconds",
        "Seconds per batch",
        lambda cell, all_: all_ / math.ceil(cell["samples"] / cell["batch_size"]),
    ),
    "joules": _Measure("Energy", "joules", "Joules per sample", lambda cell, all_: all_ / cell["samples"]),
    "memory": _Measure("Memory", "peak_memory", "Peak memory, MiB", lambda _, size: size / 2**20),
}


@dataclass(frozen=True)
class _Line:
    cells: list[NamedCell]  # those with a value, smallest batch first
    full_at: int | None  # the batch size at which memory ran out
    style: dict[str, Any]


def batch_figures(study: Study, looks: Looks) -> Iterator[Plot]:
    ordered = sorted(study.cells, key=lambda cell: cell["batch_size"])
    swept = [
        own
        for own in group(ordered, lambda cell: (cell["model"], cell["settings"])).values()
        if sum(cell.valid or cell["reason"] == OUT_OF_MEMORY for cell in own) > 1
    ]
    styles = variant_styles([own[0]["method"] for own in swept], looks)
    for name, measure in _MEASURES.items():
        lines = [
            _Line(cells, next((cell["batch_size"] for cell in own if cell["reason"] == OUT_OF_MEMORY), None), style)
            for own, style in zip(swept, styles, strict=True)
            if (cells := [cell for cell in own if cell.valid and cell[measure.column]])
        ]
        if lines:
            yield _plot(f"{name}-vs-batch_size", measure, lines, study)


def _plot(name: str, measure: _Measure, every: list[_Line], study: Study) -> Plot:
    lines = every[:_MOST_LINES]
    cells = [cell for line in lines for cell in line.cells]
    by_task = group(cells, lambda cell: cell["task"])
    parts = [[line for line in lines if line.cells[0]["task"] == task] for task in by_task]
    crossings = [
        [point for sweep in study.sweeps for point in _crossings(sweep, measure, own)] for own in by_task.values()
    ]
    legend = [Line2D([], [], label=line.cells[0].short(cells), **line.style) for line in lines]
    legend += [Line2D([], [], label="Crossover", **_CROSSOVER)] * any(crossings)
    legend += [
        Line2D([], [], label=f"{line.cells[0].short(cells)}: {OUT_OF_MEMORY}", color=line.style["color"], **_FULL)
        for line in lines
        if line.full_at
    ]
    titles = titles_of(list(by_task.values()), batch_size=False)
    figure, panels = panel_grid(titles, legend, columns=3, height=2.3 if len(parts) < 7 else 1.5, same_y=False)
    drawn = [_draw(panel, own, measure) for panel, own in zip(panels, parts, strict=True)]
    fix_layout(figure)
    nested = [_mark(*each) for each in zip(panels, parts, drawn, crossings, strict=True)]
    notes = [setup(cells), "Bars are 95% intervals." * (measure.column == "seconds"), NESTING * any(nested)]
    notes.append("A crossover is interpolated between the measured batch sizes." * any(crossings))
    usable = [cell for cell in study.cells if cell.valid and cell[measure.column]]
    listed = [cell for line in every for cell in line.cells] + [
        cell for cell in study.cells if cell["status"] == "invalid"
    ]
    caption = " ".join(filter(None, notes)) + left_out(listed, cells, usable)
    return Plot(name, f"{measure.noun} against batch size", caption, figure)


def _points(cells: list[NamedCell], measure: _Measure) -> list[Point]:
    return [(cell["batch_size"], measure.convert(cell, cell[measure.column])) for cell in cells]


def _crossings(sweep: Sweep, measure: _Measure, drawn: list[NamedCell]) -> list[Point]:
    own = [cell for cell, rival in sweep.pairs if cell in drawn and rival in drawn]
    if not own:
        return []
    sizes, values = np.log(_points(own, measure)).T
    return [(at, math.exp(np.interp(math.log(at), sizes, values))) for _, at, _ in sweep.crossings_in(measure.column)]


def _draw(panel: Axes, lines: list[_Line], measure: _Measure) -> list[list[Point]]:
    drawn = [_points(line.cells, measure) for line in lines]
    for line, points in zip(lines, drawn, strict=True):
        panel.plot(*zip(*points, strict=True), gid="line", **line.style)[0].set_marker("")
        bars = [
            ([cell["batch_size"]] * 2, [measure.convert(cell, end) for end in ends])
            for cell in line.cells
            if (ends := cell.interval(measure.column))
        ]
        draw_bars(panel, bars, line.style["color"])
    full = [line.full_at for line in lines]
    sizes = sorted({size for points in drawn for size, _ in points} | set(filter(None, full)))
    choose_scale(panel, "y", [value for points in drawn for _, value in points], may_be_log=True, always_log=True)
    choose_scale(panel, "x", sizes, may_be_log=True, always_log=True)
    spread = sizes[-1] / sizes[0]
    panel.set(
        xlabel="Batch size (log)",
        ylabel=f"{measure.axis} (log)",
        xlim=(sizes[0] / spread**0.07, sizes[-1] * spread**0.07),
    )
    if all(spread**0.12 * small <= large for small, large in pairwise(sizes)):
        panel.set_xticks(sizes)
    for index, line in enumerate(lines):
        if line.full_at:  # lines that end at the same size stand side by side
            aside = ScaledTranslation(2 / 72 * full[:index].count(line.full_at), 0, panel.figure.dpi_scale_trans)
            where = panel.get_xaxis_transform() + aside
            panel.add_artist(Line2D([line.full_at] * 2, [0, 1], transform=where, color=line.style["color"], **_FULL))
    return drawn


def _mark(panel: Axes, lines: list[_Line], drawn: list[list[Point]], crossings: list[Point]) -> bool:
    panel.plot([x for x, _ in crossings], [y for _, y in crossings], scalex=False, scaley=False, **_CROSSOVER)
    along = [tuple(point) for points in drawn for ends in pairwise(points) for point in np.geomspace(*ends, 8)]
    tags = [(f"\N{ALMOST EQUAL TO}{at:,.0f}", at, value) for at, value in crossings]
    tag_points(panel, tags * (len(tags) <= _MOST_TAGS), [*crossings, *along, *(points[0] for points in drawn)])
    return draw_marks(panel, [(points, line.style) for line, points in zip(lines, drawn, strict=True)])
