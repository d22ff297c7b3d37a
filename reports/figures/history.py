"""Each cell's time, quality and energy over the commits."""

from collections.abc import Iterator
from typing import Any

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, MaxNLocator

from harness.store.folder import records
from reports import formats
from reports.analysis.history import LINE, labelled, short_commit
from reports.figures.canvas import RING, choose_scale, fix_layout, panel_grid
from reports.figures.series import method_looks, variant_styles

_MOST_LINES, _MOST_FIGURES = 12, 8


def history_figures(table: pd.DataFrame) -> Iterator[Figure]:
    points = table[["order", "commit"]].drop_duplicates("order").sort_values("order")
    table = labelled(table).assign(position=table["order"].rank(method="dense") - 1)
    names = [short_commit(each["commit"]) for each in records(points)]
    lines = [own for _, own in table.groupby(LINE, sort=False)]
    for start in range(0, len(lines), _MOST_LINES)[:_MOST_FIGURES]:
        yield _figure(lines[start : start + _MOST_LINES], names)


def _figure(lines: list[pd.DataFrame], commits: list[str]) -> Figure:
    firsts, every = [records(line.head(1))[0] for line in lines], pd.concat(lines)
    methods = [row["method"] for row in firsts]
    styles: list[dict[str, Any]] = [each | {"markersize": 4} for each in variant_styles(methods, method_looks(methods))]
    legend = [Line2D([], [], label=row["label"], **style) for row, style in zip(firsts, styles, strict=True)]
    legend.append(Line2D([], [], label="Change point", **RING))
    measures = [each for each in ("seconds", "quality", "joules") if every[each].notna().any()]
    titles = [formats.heading(firsts[0]["metric"] if each == "quality" else each) for each in measures]
    figure, panels = panel_grid(titles, legend, columns=3, height=2.3, same_y=False)
    for panel, measure in zip(panels, measures, strict=True):
        for line, style in zip(lines, styles, strict=True):
            panel.plot(line["position"], line[measure], linewidth=0.8, markevery=max(len(line) // 12, 1), **style)
        stepped = every[every[f"{measure}_change"].notna()]
        panel.plot(stepped["position"], stepped[measure], **RING)
        choose_scale(panel, "y", every[measure].dropna().tolist(), may_be_log=measure != "quality")
        panel.xaxis.set_major_locator(MaxNLocator(3, integer=True, min_n_ticks=1))
        panel.xaxis.set_major_formatter(
            FuncFormatter(lambda at, _: commits[int(at)][:8] if 0 <= at < len(commits) else "")
        )
        panel.set_xlabel("Commit")
    return fix_layout(figure)
