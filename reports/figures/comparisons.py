"""The figures that set cells against each other: speed-up bars and ablation curves."""

import math
import textwrap
from collections.abc import Iterator
from typing import Any

from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from reports import formats
from reports.analysis.speed_ups import SpeedUp, of_first_model
from reports.analysis.study import Study
from reports.cells import NamedCell, setup
from reports.figures.canvas import (
    LEVEL,
    MOST_PANELS,
    PUBLISHED,
    Plot,
    draw_bars,
    fix_layout,
    panel_grid,
    ratio_scale,
    titles_of,
    wrap_title,
)
from reports.figures.series import Looks

_MOST_BAR_PANELS, _LABEL_CHARACTERS = 4, 27
_BARS_INCHES, _LINE_INCHES = 6.0, 0.125  # for all the bars of a figure, and for a line of a label
# For a speed-up that is only a bound: the sign before the ratio, the legend's words, and the bar's hatching.
_BOUNDS = {
    "at least": ("\N{GREATER-THAN OR EQUAL TO}", "The rival never got there", "/////"),
    "at most": ("\N{LESS-THAN OR EQUAL TO}", "No cheaper setting was searched for", "...."),
}


def speed_up_figures(study: Study, looks: Looks) -> Iterator[Plot]:
    """The subject's. The table has the rest."""
    found = [own for each in study.speed_ups.values() if (own := [up for up in of_first_model(each) if up.ratio])]
    if not (groups := found[:_MOST_BAR_PANELS]):
        return
    every = [each for own in groups for each in own]
    cells = [cell for each in every for cell in (each.cell, each.rival)]
    several = len({(each.cell["model"], each.cell["settings"]) for each in every}) > 1
    labels = {each: _label(each, cells, several, study.quality.metric) for each in every}
    pitch = _LINE_INCHES * (0.7 + max(label.count("\n") + 1 for label in labels.values()))
    groups = [own[: int(_BARS_INCHES / math.ceil(len(groups) / 2) / pitch)] for own in groups]
    claimed = {(each.claim["cell"], each.claim["rival_cell"]): each.claim["published"] for each in study.verdicts}
    published = {each: claimed.get((each.cell["cell"], each.rival["cell"])) for each in every}

    legend: list[Any] = [Line2D([], [], label="Equal time", **LEVEL)]
    legend += [
        Patch(label=words, facecolor="#888888", **_hatched(kind))
        for kind, (_, words, _) in _BOUNDS.items()
        if any(each.bound == kind for each in every)
    ]
    if any(published.values()):
        legend.append(Line2D([], [], label=f"Published, {study.run.info['claims']['device']}", **PUBLISHED))
    titles = titles_of([[cell for each in own for cell in (each.cell, each.rival)] for own in groups])
    figure, panels = panel_grid(titles, legend, columns=2, height=0.9 + pitch * max(map(len, groups)), same_y=False)
    for panel, title, own in zip(panels, titles, groups, strict=True):
        panel.set_title(wrap_title(title, 34))  # the labels take part of the width
        ends = [1.0, *(end for row, each in enumerate(own) for end in _bar(panel, row, each, looks, published[each]))]
        panel.axvline(1, **LEVEL)
        panel.set_yticks(range(len(own)), [labels[each] for each in own])
        margin = max(max(ends) / min(ends), 1.5)
        ratio_scale(panel, min(ends) / margin**0.06, max(ends) * margin**0.5)
        subject = own[0].cell.short(cells, settings="" if several else None)
        panel.set(ylim=(len(own) - 0.4, -0.6), xlabel=textwrap.fill(f"Speed-up of {subject} (log)", 30))
        panel.grid(axis="y", visible=False)
    matched = any(each.kind != "time only" for each in every)
    title = "Speed-ups at matched quality" if matched else "Ratios of time"
    caption = f"{setup(cells)} A bar is the rival's time over the model's. Lines are 95% intervals."
    caption += f" Each label ends in the model's {formats.heading(study.quality.metric)} and the rival's." * matched
    caption += " The tables have more." * (sum(map(len, groups)) < sum(map(len, found)))
    yield Plot("speed-ups", title, caption, fix_layout(figure))


def _label(speed_up: SpeedUp, among: list[NamedCell], with_own_settings: bool, metric: str) -> str:
    own = formats.pairs(speed_up.cell.swept) * with_own_settings
    text = f"{own} over {speed_up.rival.short(among)}".strip()
    scores = (formats.writer(metric)(each[metric]) for each in (speed_up.cell, speed_up.rival))
    return textwrap.fill(text, _LABEL_CHARACTERS) + (
        "" if speed_up.kind == "time only" else "\n" + " vs. ".join(scores)
    )


def _hatched(kind: str) -> dict[str, Any]:
    return {"hatch": _BOUNDS[kind][2], "edgecolor": "white", "linewidth": 0} if kind in _BOUNDS else {}


def _bar(panel: Axes, row: int, speed_up: SpeedUp, looks: Looks, published: float | None) -> list[float]:
    """Returns the values drawn."""
    ratio, (colour, _) = speed_up.ratio, looks[speed_up.rival["method"]]
    assert ratio is not None and ratio.value is not None
    ends = [ratio.low or ratio.value, ratio.high or ratio.value]
    panel.barh(row, ratio.value - 1, 0.6, left=1, color=colour, alpha=0.7, **_hatched(speed_up.bound))
    panel.plot(ends, [row] * 2, color="black", linewidth=0.8)
    if published:
        panel.plot(published, row, **PUBLISHED)
    drawn, sign = [*ends, published or 1], _BOUNDS.get(speed_up.bound, [""])[0]
    offset: dict[str, Any] = {"xytext": (4, 0), "textcoords": "offset points", "va": "center"}
    panel.annotate(sign + formats.times(ratio.value), (max(*drawn, 1), row), **offset)
    return drawn


def ablation_figures(study: Study, looks: Looks) -> Iterator[Plot]:
    metric = study.quality.metric
    curves = {title: {k: cell for k, cell in own.items() if cell.has(metric)} for title, own in study.ablations.items()}
    if not (curves := {title: own for title, own in list(curves.items())[:MOST_PANELS] if own}):
        return
    every = [cell for own in curves.values() for cell in own.values()]
    titles = [f"{next(iter(own.values()))['task']}: {title}" for title, own in curves.items()]
    figure, panels = panel_grid(titles, [], columns=2 if len(curves) == 4 else 3, height=2.2)
    for panel, variants in zip(panels, curves.values(), strict=True):
        cells = list(variants.values())
        colour, marker = looks[cells[0]["method"]]
        amounts = all(label[:1].isdigit() for label in variants)  # kinds have no order, so no line joins them
        panel.plot([cell[metric] for cell in cells], color=colour, marker=marker, linestyle="-" if amounts else "none")
        draw_bars(panel, [([at] * 2, own) for at, cell in enumerate(cells) if (own := cell.interval(metric))], colour)
        room = 28 // len(cells)  # characters
        crowded = max(len(word) for label in variants for word in label.split() or [""]) > room
        labels = [textwrap.fill(label, 18 if crowded else max(room, 1)) for label in variants]
        panel.set_xticks(range(len(cells)), labels, rotation=40 * crowded, ha="right" if crowded else "center")
        panel.set(xlim=(-0.5, len(cells) - 0.5), ylabel=formats.heading(metric))
        panel.grid(axis="x", visible=False)
    caption = f"{setup(every)} Bars are 95% intervals over the inputs, for one training run each."
    yield Plot("ablations", "Ablations", caption, fix_layout(figure))
