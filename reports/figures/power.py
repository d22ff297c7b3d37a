"""Power traces, side by side, since overlaid they would hide each other."""

import textwrap
from collections.abc import Iterator
from itertools import zip_longest

from matplotlib.lines import Line2D

from reports import formats
from reports.analysis.study import Study
from reports.cells import NamedCell, group, setup
from reports.figures.canvas import LEVEL, Plot, fix_layout, left_out, panel_grid, titles_of
from reports.figures.series import Looks

_SLOTS_IN_A_COLUMN, _SLOTS, _MOST_ROWS = 3, 7, 4
_LABEL_CHARACTERS, _LABEL_LINES = 14, 5


def power_figures(study: Study, looks: Looks) -> Iterator[Plot]:
    traces = dict(list(study.run.power.sort_values("seconds").groupby("cell")))
    if not (usable := [cell for cell in study.cells if cell.valid and cell["cell"] in traces]):
        return
    rows = _rows(usable)
    cells, slots = [cell for row in rows for cell in row], max(map(len, rows))
    legend = [Line2D([], [], label="Idle", **LEVEL)] * any(cell.has("idle_watts") for cell in cells)
    sizes_differ = len({cell["batch_size"] for cell in cells}) > 1
    titles = titles_of(rows, batch_size=not sizes_differ)
    figure, panels = panel_grid(titles, legend, columns=1, height=1.8, wide=slots > _SLOTS_IN_A_COLUMN)
    for panel, row in zip(panels, rows, strict=True):
        for slot, cell in enumerate(row):
            trace = traces[cell["cell"]]
            across = slot - 0.42 + 0.84 * trace["seconds"] / (trace["seconds"].max() or 1)
            panel.plot(across, trace["watts"], color=looks[cell["method"]][0], linewidth=0.7)
            if cell.has("idle_watts"):
                panel.plot([slot - 0.42, slot + 0.42], [cell["idle_watts"]] * 2, **LEVEL)
        panel.set_xticks(range(len(row)), [_label(cell, cells, sizes_differ) for cell in row])
        panel.set(xlim=(-0.5, slots - 0.5), ylabel="Watts")
        panel.grid(axis="x", visible=False)
    panels[0].set_ylim(bottom=0)
    panels[0].locator_params(axis="y", nbins=4)
    lengths = [traces[cell["cell"]]["seconds"].max() for cell in cells]
    lasts = " to ".join(dict.fromkeys(f"{end(lengths):.0f}" for end in (min, max)))
    caption = (
        f"{setup(cells)} Each trace spans one energy measurement, of {lasts} s. Joules come from the GPU's counter."
    )
    yield Plot("power", "Power traces", caption + left_out(study.cells, cells, usable), fix_layout(figure))


def _rows(cells: list[NamedCell]) -> list[list[NamedCell]]:
    """As many as fit a page. Every model gets one trace before any gets a second."""
    by_model = group(cells, lambda cell: cell["model"]).values()
    kept = set([cell for each in zip_longest(*by_model) for cell in each if cell][: _SLOTS * _MOST_ROWS])
    rows: list[list[NamedCell]] = []
    for own in group((cell for each in by_model for cell in each if cell in kept), lambda cell: cell["task"]).values():
        count = -(-len(own) // _SLOTS)
        rows += [own[-(-index * len(own) // count) : -(-(index + 1) * len(own) // count)] for index in range(count)]
    return rows[:_MOST_ROWS]


def _label(cell: NamedCell, among: list[NamedCell], with_batch: bool) -> str:
    parts = [cell.short(among, settings=""), *(formats.pairs({key: value}) for key, value in cell.swept.items())]
    broken = (part.replace("=", "= ") if len(part) > _LABEL_CHARACTERS else part for part in parts)
    lines = [line for part in broken for line in textwrap.wrap(part, _LABEL_CHARACTERS)]
    return "\n".join(lines[:_LABEL_LINES] + [f"batch {cell['batch_size']}"] * with_batch)
