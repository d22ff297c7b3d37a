"""One measure against another, such as quality against time. Only valid cells are drawn."""

from collections.abc import Iterator
from typing import Any

from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from harness.store.columns import QUALITY_COLUMNS
from reports import formats
from reports.analysis.claims import published_points
from reports.analysis.quality import Quality
from reports.analysis.speed_ups import batch_lines
from reports.analysis.study import Study
from reports.cells import NamedCell, comparisons, headline_rates, model_labels, real_text, setup
from reports.figures.canvas import (
    LEVEL,
    MOST_PANELS,
    PUBLISHED,
    RING,
    Plot,
    choose_scale,
    draw_bars,
    fix_layout,
    left_out,
    panel_grid,
    titles_of,
)
from reports.figures.marks import NESTING, Point, draw_marks, tag_points
from reports.figures.series import Looks, Series, make_series

_AXES = {
    "nfe": "NFE per sample",
    "flops": "FLOPs per sample",
    "seconds": "Seconds, {samples:,} samples",
    "joules": "Joules, {samples:,} samples",
    "tokens_per_second": "Tokens per second",
    "gen_ppl": "Gen PPL \N{DOWNWARDS ARROW}",
}
_NOUNS = {"seconds": "time", "joules": "energy", "entropy": "entropy", "tokens_per_second": "tokens per second"}
_PERCENTAGES = set(QUALITY_COLUMNS) - {"entropy", "gen_ppl", "mauve"}
_REAL_POINT: dict[str, Any] = {"color": "black", "marker": "*", "markersize": 8, "linestyle": "none"}
_FRONT: dict[str, Any] = {"color": "#dddddd", "linewidth": 3.5, "solid_joinstyle": "round", "gid": "front"}


def measure_figures(study: Study, looks: Looks) -> Iterator[Plot]:
    metric, valid = study.quality.metric, [cell for cell in study.cells if cell.valid]
    pairs = [(metric, cost) for cost in ("nfe", "seconds", "flops", "joules", *headline_rates(study.run))]
    if not study.run.info["task"]["conditional"]:
        pairs.append(("gen_ppl", "entropy"))
    if not all(cell.has(metric) for cell in valid) and not batch_lines(valid):
        pairs.append(("seconds", "nfe"))
    series = make_series(valid, looks)
    for y, x in pairs:
        if usable := [cell for cell in valid if cell.has(x, y)]:
            yield _scatter(study, usable, series, x, y)


def _scatter(study: Study, usable: list[NamedCell], series: list[Series], x: str, y: str) -> Plot:
    groups = list(comparisons(usable).values())[:MOST_PANELS]
    cells = [cell for alike in groups for cell in alike]
    series = [line for line in series if _among(line, cells)]
    real = real if (real := real_text(study.run)) and real.has(y) else None
    published = [point for point in published_points(study.run) if point.has(x, y)]
    ranked = y == study.quality.metric and x not in ("entropy", "tokens_per_second")  # a front is over a cost
    fronts = [Quality(y).front(alike, x) if ranked else [] for alike in groups]

    legend = [Line2D([], [], label=f"{line.tag}: " * bool(line.tag) + line.label, **line.style) for line in series]
    keys = [
        ("Real text", _REAL_POINT if real and real.has(x) else LEVEL, real),
        ("Has a warning", RING, any(cell["warning"] for cell in cells)),
        ("Published, not measured", PUBLISHED, published),
        ("Pareto front", _FRONT, any(len(front) > 1 for front in fronts)),
    ]
    legend += [Line2D([], [], label=label, **style) for label, style, needed in keys if needed]
    columns, height = 2 if len(groups) == 4 else 3, 2.3 if len(groups) < 7 else 1.7
    figure, panels = panel_grid(titles_of(groups), legend, columns, height)
    for panel, alike, front in zip(panels, groups, fronts, strict=True):
        panel.step([cell[x] for cell in front], [cell[y] for cell in front], where="post", zorder=1.8, **_FRONT)
        panel.plot([point[x] for point in published], [point[y] for point in published], zorder=5, **PUBLISHED)
        warned = [cell for cell in alike if cell["warning"]]
        panel.plot([cell[x] for cell in warned], [cell[y] for cell in warned], mew=0.6, gid="warned", **RING)
        if real and not real.has(x):
            panel.axhline(real[y], **LEVEL)
        for which, column, scope in (("x", x, alike), ("y", y, cells)):
            values = [cell[column] for cell in (*scope, real, *published) if cell and cell.has(column)]
            choose_scale(panel, which, values, may_be_log=column in _AXES)
            name = _AXES[column].format(samples=alike[0]["samples"]) if column in _AXES else formats.heading(column)
            panel.set(**{f"{which}label": name + " (log)" * (getattr(panel, f"get_{which}scale")() == "log")})
    if real and real.has(x):
        series, groups = [*series, Series("", [real], _REAL_POINT, "")], [[*alike, real] for alike in groups]
    lines = [
        [(line, _draw_line(panel, _among(line, alike), x, y, line)) for line in series]
        for panel, alike in zip(panels, groups, strict=True)
    ]
    if y in _PERCENTAGES:
        low, high = panels[0].get_ylim()
        panels[0].set_ylim(max(low, -0.07 * (high - low)), min(high, 100 + 0.07 * (high - low)))
        panels[0].set_yticks([tick for tick in panels[0].get_yticks() if max(low, 0) <= tick <= min(high, 100)])

    fix_layout(figure)
    labels = model_labels(study.run)
    cited = [(formats.shortened(labels.get(each["model"], each["model"]), 14), each[x], each[y]) for each in published]
    nested = [_mark(panel, own, cited) for panel, own in zip(panels, lines, strict=True)]
    title = f"{_noun(y)} against {_noun(x)}"
    notes = [setup(cells), "Bars are 95% intervals.", NESTING * any(nested)]
    notes.append("NFE counts the generator's calls only." * (x == "nfe"))
    caption = " ".join(filter(None, notes)) + left_out(study.cells, cells, usable)
    return Plot(f"{y}-vs-{x}", title[0].upper() + title[1:], caption, figure)


def _noun(column: str) -> str:
    return _NOUNS.get(column, formats.heading(column))


def _among(line: Series, cells: list[NamedCell]) -> list[NamedCell]:
    wanted = set(cells)
    return [cell for cell in line.cells if cell in wanted]


def _draw_line(panel: Axes, cells: list[NamedCell], x: str, y: str, line: Series) -> list[Point]:
    """From left to right, so that it never doubles back. Returns its points, which get their marks later."""
    points = sorted((cell[x], cell[y]) for cell in cells)
    if points:
        (drawn,) = panel.plot(*zip(*points, strict=True), zorder=3, gid="line", **line.style)
        drawn.set_marker(line.style["marker"] if line.dense else "")
        ends = [((cell.interval(x), (cell[y],) * 2), ((cell[x],) * 2, cell.interval(y))) for cell in cells]
        draw_bars(panel, [(xs, ys) for bars in ends for xs, ys in bars if xs and ys], line.style["color"])
    return points


def _mark(panel: Axes, lines: list[tuple[Series, list[Point]]], cited: list[tuple[str, float, float]]) -> bool:
    tags = [(line.tag, *points[-1]) for line, points in lines if line.tag and points] + cited
    tag_points(panel, tags, [point for _, points in lines for point in points] + [tag[1:] for tag in cited])
    return draw_marks(panel, [(points, line.style) for line, points in lines if not line.dense])
