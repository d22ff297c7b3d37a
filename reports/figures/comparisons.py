"""The figures that set cells against each other: speed-up bars, batch sweeps and ablation curves."""

import textwrap
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from reports import formats
from reports.analysis.speed_ups import SpeedUp, batch_lines, of_first_model
from reports.analysis.study import Study
from reports.cells import NamedCell, group
from reports.figures.canvas import LEVEL, MOST_PANELS, PUBLISHED, Plot, choose_scale, draw_bars, panel_grid
from reports.figures.series import Looks, variant_styles

_MOST_BARS, _MOST_LINES = 24, 12
_BOUND: dict[str, Any] = {"hatch": "////", "edgecolor": "white", "linewidth": 0}


def comparison_plots(study: Study, looks: Looks) -> Iterator[Plot]:
    bars = {conditions: _bars_of(own) for conditions, own in list(study.speed_ups.items())[:MOST_PANELS]}
    if bars := {conditions: own for conditions, own in bars.items() if own}:
        matched = any(each.kind != "time only" for own in bars.values() for each in own)
        title = "Speed-ups at matched quality" if matched else "Ratios of time"
        caption = "A bar has its rival's colour and marker, and starts from equal time. Lines are 95% intervals."
        yield Plot("speed-ups", title, caption, _speed_ups(bars, study, looks))
    if lines := batch_lines(study.cells)[:_MOST_LINES]:
        for name, figure in (("throughput", _sweep(lines, looks, False)), ("latency", _sweep(lines, looks, True))):
            caption = (
                "Bars are 95% intervals. A line ends where its model ran out of memory, or at the last batch size."
            )
            yield Plot(f"{name}-vs-batch_size", f"{name.capitalize()} against batch size", caption, figure)
    metric = study.quality.metric
    curves = {title: {k: cell for k, cell in own.items() if cell.has(metric)} for title, own in study.ablations.items()}
    if curves := {title: own for title, own in list(curves.items())[:MOST_PANELS] if own}:
        caption = "Bars are 95% intervals over the inputs, for one training run each."
        yield Plot("ablations", "Ablations", caption, _ablations(curves, metric, looks))


def _bars_of(speed_ups: list[SpeedUp]) -> list[SpeedUp]:
    """The first model's. The table has the rest."""
    return [each for each in of_first_model(speed_ups) if each.ratio][:_MOST_BARS]


def _speed_ups(bars: dict[str, list[SpeedUp]], study: Study, looks: Looks) -> Figure:
    claimed = {
        (verdict.claim["cell"], verdict.claim["rival_cell"]): verdict.claim["published"] for verdict in study.verdicts
    }
    every = [each for own in bars.values() for each in own]
    legend: list[Any] = [Line2D([], [], label="Equal time", **LEVEL)]
    if any(each.kind == "bound" for each in every):
        legend.append(Patch(label="At least: the rival never got there", facecolor="#888888", **_BOUND))
    if any(claimed.get((each.cell["cell"], each.rival["cell"])) for each in every):
        legend.append(Line2D([], [], label=f"Published, {study.run.info['claims']['device']}", **PUBLISHED))
    height = 1.4 + 0.55 * max(map(len, bars.values()))
    figure, panels = panel_grid(list(bars), legend, columns=1, height=height, same_y=False)
    for panel, (conditions, own) in zip(panels, bars.items(), strict=True):
        panel.set_title(textwrap.fill(conditions, 42))  # the labels take part of the width
        ends = [1.0]
        for row, each in enumerate(own):
            ends += _bar(panel, row, each, looks, claimed.get((each.cell["cell"], each.rival["cell"])))
        panel.axvline(1, **LEVEL)
        panel.set_yticks(range(len(own)), [_pair_label(each) for each in own], fontsize=7.5)
        choose_scale(panel, "x", ends, may_be_log=True, always_log=True)
        margin = max(max(ends) / min(ends), 1.5)
        panel.set(xlim=(min(ends) / margin**0.05, max(ends) * margin**0.22), ylim=(len(own) - 0.4, -0.6))
        panel.set_xlabel("Times as fast, log scale")
        panel.grid(axis="y", visible=False)
    return figure


def _bar(panel: Axes, row: int, speed_up: SpeedUp, looks: Looks, published: float | None) -> list[float]:
    """Returns the values drawn."""
    ratio, (colour, marker) = speed_up.ratio, looks[speed_up.rival["method"]]
    assert ratio is not None and ratio.value is not None
    ends = [ratio.low or ratio.value, ratio.high or ratio.value]
    panel.barh(
        row, ratio.value - 1, 0.55, left=1, color=colour, alpha=0.6, **_BOUND if speed_up.kind == "bound" else {}
    )
    panel.plot(ends, [row] * 2, color="black", linewidth=0.9)
    panel.plot(ratio.value, row, color=colour, marker=marker, markeredgecolor="black", markeredgewidth=0.5)
    if published:
        panel.plot(published, row, **PUBLISHED)
    drawn = [*ends, published or 1]
    offset: dict[str, Any] = {"xytext": (8, 0), "textcoords": "offset points", "va": "center", "fontsize": 8}
    panel.annotate(formats.times(ratio.value), (max(*drawn, 1), row), **offset)
    return drawn


def _pair_label(speed_up: SpeedUp) -> str:
    one, other = (f"#{cell['cell']} {cell.model}" for cell in (speed_up.cell, speed_up.rival))
    lines = one, f"over {other}", formats.pairs(speed_up.rival.settings)
    return "\n".join(formats.shortened(line, 34) for line in lines if line)


def _sweep(lines: list[list[NamedCell]], looks: Looks, latency: bool) -> Figure:
    def value(cell: NamedCell, seconds: float) -> float:
        return seconds / -(-cell["samples"] // cell["batch_size"]) if latency else cell["samples"] / seconds

    styles = variant_styles([line[0]["method"] for line in lines], looks)
    legend = [Line2D([], [], label=line[0].label, **style) for line, style in zip(lines, styles, strict=True)]
    every = [cell for line in lines for cell in line]
    title = ", ".join(dict.fromkeys(cell[key] for key in ("engine", "precision", "device") for cell in every))
    figure, (panel,) = panel_grid([title], legend, columns=1, height=3.7)
    for line, style in zip(lines, styles, strict=True):
        sizes = [cell["batch_size"] for cell in line]
        panel.plot(sizes, [value(cell, cell["seconds"]) for cell in line], **style)
        ends = [[value(cell, end) for end in cell.interval("seconds") or ()] for cell in line]
        draw_bars(panel, [([size] * 2, own) for size, own in zip(sizes, ends, strict=True) if own], style["color"])
    choose_scale(panel, "y", [value(cell, cell["seconds"]) for cell in every], may_be_log=True, always_log=True)
    sizes = sorted(group(every, lambda cell: cell["batch_size"]))
    choose_scale(panel, "x", sizes, may_be_log=True, always_log=True)
    if len(sizes) <= 9 and all(sizes[-1] ** 0.07 * small <= large for small, large in pairwise(sizes)):
        panel.set_xticks(sizes)
    panel.set(
        xlabel="Batch size, log scale", ylabel=f"{'Seconds a batch' if latency else 'Samples a second'}, log scale"
    )
    return figure


def _ablations(curves: dict[str, dict[str, NamedCell]], metric: str, looks: Looks) -> Figure:
    methods = dict.fromkeys(cell["method"] for own in curves.values() for cell in own.values())
    legend = [Line2D([], [], label=each, color=looks[each][0], marker=looks[each][1]) for each in methods]
    figure, panels = panel_grid(list(curves), legend, columns=3, height=2.7)
    for panel, variants in zip(panels, curves.values(), strict=True):
        cells = list(variants.values())
        colour, marker = looks[cells[0]["method"]]
        amounts = all(label[:1].isdigit() for label in variants)  # kinds have no order, so no line joins them
        panel.plot([cell[metric] for cell in cells], color=colour, marker=marker, linestyle="-" if amounts else "none")
        draw_bars(panel, [([at] * 2, own) for at, cell in enumerate(cells) if (own := cell.interval(metric))], colour)
        crowded = max(len(word) for label in variants for word in label.split() or [""]) * len(cells) > 42
        labels = [
            formats.shortened(label, 20) if crowded else textwrap.fill(label, 42 // len(cells)) for label in variants
        ]
        panel.set_xticks(
            range(len(cells)), labels, fontsize=8, rotation=35 * crowded, ha="right" if crowded else "center"
        )
        panel.set(xlim=(-0.5, len(cells) - 0.5), ylabel=formats.heading(metric))
        panel.grid(axis="x", visible=False)
    return figure
