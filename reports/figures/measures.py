"""The figures of one run. Only valid cells are drawn, and each caption names the cells that are not."""

from collections.abc import Iterator
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from harness.store.columns import QUALITY_COLUMNS
from harness.store.folder import Run
from reports import formats
from reports.analysis.claims import published_points
from reports.analysis.quality import Quality
from reports.analysis.speed_ups import batch_lines
from reports.cells import NamedCell, comparisons, group, real_text
from reports.figures.canvas import (
    LEVEL,
    MOST_PANELS,
    PUBLISHED,
    RING,
    Plot,
    choose_scale,
    draw_bars,
    panel_grid,
    tag_points,
)
from reports.figures.series import Looks, Series, make_series

_AXES = {
    "nfe": "NFE per sample",
    "seconds": "Seconds for all samples",
    "joules": "Joules for all samples",
    "gen_ppl": "Gen PPL (lower is better)",
}
_NOUNS = {"seconds": "time", "joules": "energy", "entropy": "entropy"}
_MOST_TRACES = 56
_MAY_BE_LOG = ("nfe", "seconds", "joules", "gen_ppl")
_PERCENTAGES = set(QUALITY_COLUMNS) - {"entropy", "gen_ppl"}
_REAL_POINT: dict[str, Any] = {"color": "black", "marker": "*", "markersize": 11, "linestyle": "none"}
_FRONT: dict[str, Any] = {"color": "#d9d9d9", "linewidth": 5, "solid_joinstyle": "round", "gid": "front"}


def plots(run: Run, cells: list[NamedCell], looks: Looks) -> Iterator[Plot]:
    """Every figure that the run has data for."""
    metric = run.info["task"]["metric"]
    valid = [cell for cell in cells if cell.valid]
    series = make_series(valid, looks)
    pairs = [(metric, cost) for cost in ("nfe", "seconds", "joules")]
    if not run.info["task"]["conditional"]:
        pairs.append(("gen_ppl", "entropy"))
    if not all(cell.has(metric) for cell in valid) and not batch_lines(valid):
        pairs.append(("seconds", "nfe"))
    for y, x in pairs:
        groups = list(comparisons(cell for cell in valid if cell.has(x, y)).values())
        if drawn := [cell for alike in groups[:MOST_PANELS] for cell in alike]:
            title = f"{_noun(y)} against {_noun(x)}"
            caption = "Bars are 95% intervals. A line joins a model's cells that differ only in steps."
            if x == "nfe":
                caption += " NFE counts generator calls only; time covers every network."
            if len(groups) > MOST_PANELS:
                caption += f" Only the first {MOST_PANELS} sets of conditions have a panel."
            published = [point for point in published_points(run) if point.has(x, y)]
            quality = Quality(y) if y == metric and x != "entropy" else None
            figure = _scatter(drawn, series, x, y, real_text(run), published, quality)
            yield Plot(f"{y}-vs-{x}", title[0].upper() + title[1:], caption + _left_out(cells, drawn), figure)
    traced = set(run.power["cell"])
    if drawn := [cell for cell in valid if cell["cell"] in traced][:_MOST_TRACES]:
        caption = (
            "Each cell's slot spans its own energy measurement. Joules come from the GPU's counter, not from these."
        )
        yield Plot("power", "Power traces", caption + _left_out(cells, drawn), _power(run, drawn, looks))


def _noun(column: str) -> str:
    return _NOUNS.get(column, formats.heading(column))


def _left_out(cells: list[NamedCell], drawn: list[NamedCell]) -> str:
    def cause(cell: NamedCell) -> str:
        return (
            "no value, or no room"
            if cell.valid and len(cells) > _MOST_TRACES
            else "no value"
            if cell.valid
            else cell["status"]
        )

    numbers = {cell["cell"] for cell in drawn}
    causes = group((cell for cell in cells if cell["cell"] not in numbers), cause)
    parts = [f"{formats.cell_numbers(cell['cell'] for cell in some)} ({why})" for why, some in causes.items()]
    return f" Not drawn: {'; '.join(parts)}." if parts else ""


def _among(line: Series, cells: list[NamedCell]) -> list[NamedCell]:
    numbers = {cell["cell"] for cell in cells}
    return [cell for cell in line.cells if cell["cell"] in numbers]


def _scatter(
    cells: list[NamedCell],
    series: list[Series],
    x: str,
    y: str,
    real: NamedCell | None,
    published: list[NamedCell],
    quality: Quality | None,
) -> Figure:
    series = [line for line in series if _among(line, cells)]
    real = real if real and real.has(y) else None
    legend = [Line2D([], [], label=f"{line.tag}: " * bool(line.tag) + line.label, **line.style) for line in series]
    if real:
        legend.append(Line2D([], [], label="Real text", **(_REAL_POINT if real.has(x) else LEVEL)))
    if any(cell["warning"] for cell in cells):
        legend.append(Line2D([], [], label="Has a warning", **RING))
    if published:
        legend.append(Line2D([], [], label="Published, not measured", **PUBLISHED))
    groups = comparisons(cells)
    fronts = [quality.front(alike, x) if quality else [] for alike in groups.values()]
    if any(len(front) > 1 for front in fronts):
        legend.append(Line2D([], [], label="Pareto front", **_FRONT))
    figure, panels = panel_grid(list(groups), legend, columns=2 if len(groups) == 4 else 3, height=3.7)

    for panel, alike, front in zip(panels, groups.values(), fronts, strict=True):
        panel.step([cell[x] for cell in front], [cell[y] for cell in front], where="post", zorder=1.8, **_FRONT)
        panel.plot([point[x] for point in published], [point[y] for point in published], **PUBLISHED)
        for line in series:
            _draw(panel, _among(line, alike), x, y, line.style)
        warned = [cell for cell in alike if cell["warning"]]
        panel.plot([cell[x] for cell in warned], [cell[y] for cell in warned], markeredgewidth=0.7, **RING)
        if real and real.has(x):
            _draw(panel, [real], x, y, _REAL_POINT)
        elif real:
            panel.axhline(real[y], **LEVEL)
        for which, column, scope in (("x", x, alike), ("y", y, cells)):
            values = [cell[column] for cell in (*scope, real, *published) if cell and cell.has(column)]
            choose_scale(panel, which, values, column in _MAY_BE_LOG)
            log = getattr(panel, f"get_{which}scale")() == "log"
            panel.set(**{f"{which}label": _AXES.get(column, formats.heading(column)) + ", log scale" * log})
    if y in _PERCENTAGES:
        low, high = panels[0].get_ylim()
        panels[0].set_ylim(max(low, -0.04 * (high - low)), min(high, 100 + 0.04 * (high - low)))
        panels[0].set_yticks([tick for tick in panels[0].get_yticks() if max(low, 0) <= tick <= min(high, 100)])

    # Laid out once, for the tags and for both file formats.
    figure.get_layout_engine().execute(figure)  # type: ignore[union-attr]
    figure.set_layout_engine("none")
    for panel, alike in zip(panels, groups.values(), strict=True):
        ends = [(line.tag, some[-1]) for line in series if line.tag and (some := _among(line, alike))]
        ends += [(formats.shortened(point["model"], 8), point) for point in published]
        points = [(cell[x], cell[y]) for cell in (*alike, *published)]
        tag_points(panel, [(tag, cell[x], cell[y]) for tag, cell in ends], points)
    return figure


def _draw(panel: Axes, cells: list[NamedCell], x: str, y: str, style: dict[str, Any]) -> None:
    if not cells:
        return
    panel.plot([cell[x] for cell in cells], [cell[y] for cell in cells], zorder=3, **style)
    ends = [((cell.interval(x), (cell[y],) * 2), ((cell[x],) * 2, cell.interval(y))) for cell in cells]
    draw_bars(panel, [(xs, ys) for bars in ends for xs, ys in bars if xs and ys], style["color"])


def _power(run: Run, cells: list[NamedCell], looks: Looks) -> Figure:
    """Traces side by side, since overlaid they would hide each other."""
    slots = 14
    rows = [
        (conditions, alike[start : start + slots])
        for conditions, alike in comparisons(cells).items()
        for start in range(0, len(alike), slots)
    ]
    legend = [
        Line2D([], [], label=model, color=looks[some[0]["method"]][0], marker=looks[some[0]["method"]][1])
        for model, some in group(cells, lambda cell: cell.model).items()
    ]
    if any(cell.has("idle_watts") for cell in cells):
        legend.append(Line2D([], [], label="Idle", **LEVEL))
    figure, panels = panel_grid([conditions for conditions, _ in rows], legend, columns=1, height=2.3)
    traces = run.power.sort_values("seconds").groupby("cell")
    for panel, (_, alike) in zip(panels, rows, strict=True):
        labels = []
        for slot, cell in enumerate(alike):
            trace, (colour, marker) = traces.get_group(cell["cell"]), looks[cell["method"]]
            seconds = trace["seconds"].max()
            across = slot - 0.42 + 0.84 * trace["seconds"] / (seconds or 1)
            panel.plot(across, trace["watts"], color=colour, lw=0.9, marker=marker, markersize=4, markevery=[-1])
            if cell.has("idle_watts"):
                panel.plot([slot - 0.42, slot + 0.42], [cell["idle_watts"]] * 2, **LEVEL)
            labels.append(f"{cell['cell']}\n{seconds:.0f} s")
        panel.set_xticks(range(len(alike)), labels, fontsize=7)
        panel.set(xlabel="Cell, and the length of its trace", ylabel="Watts")
        panel.set_xlim(-0.6, max(len(some) for _, some in rows) - 0.4)
        panel.grid(axis="x", visible=False)
    panels[0].set_ylim(bottom=0)
    return figure
