"""A suite over its commits, as tables and as a page."""

import base64
import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import matplotlib.style
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, MaxNLocator

from harness.errors import InputError
from harness.store.columns import SUMMARY_MEASURES
from harness.store.folder import check_writable, records
from harness.system.atomic import write_bytes
from reports import formats
from reports.canvas import STYLE, choose_scale, panel_grid
from reports.cells import Cell
from reports.render import templates
from reports.series import method_looks, variant_styles
from reports.sheets import Sheet, Value
from reports.tables import Entry, entry

_CONDITIONS = ["suite", "hardware", "protocol", "metric"]
_CELL = ["model", "trained", "settings", "batch_size", "line"]
_MARK = b'<meta name="ncm-bench-history">'
_MOST_LINES, _MOST_FIGURES, _LATEST = 12, 8, 5
_CHANGE: dict[str, Any] = {"color": "black", "marker": "o", "markersize": 11, "fillstyle": "none", "linestyle": "none"}


def history_sheets(table: pd.DataFrame) -> list[Sheet]:
    """For each suite and hardware: each cell's latest commits, and every commit at which it changed."""
    return [
        Sheet("", _title(conditions), "", _headings(conditions[-1]), list(_rows(own, conditions[-1])))
        for conditions, own in table.groupby(_CONDITIONS, sort=False)
    ]


def render_history(table: pd.DataFrame, out: Path) -> Path:
    check_writable(out.parent)
    if out.exists() and (out.is_dir() or _MARK not in out.read_bytes()):
        raise InputError(f"{out} is not a page that `history` wrote. Choose another with --out.")
    groups = [own for _, own in table.groupby(_CONDITIONS, sort=False)]
    with matplotlib.style.context(STYLE, after_reset=True):
        sections = [
            (sheet, list(map(_png, _figures(own)))) for sheet, own in zip(history_sheets(table), groups, strict=True)
        ]
    out.parent.mkdir(parents=True, exist_ok=True)
    write_bytes(out, templates().get_template("history.html").render(sections=sections).encode())
    return out


def _title(conditions: Any) -> str:
    return f"{conditions[0]} on {conditions[1]} ({conditions[2]})"


def _headings(metric: str) -> list[str]:
    return ["Cell", "Commit", "Date", "Seconds", formats.heading(metric), "Change point"]


def _short(commit: str | None) -> str:
    return commit[:8] + commit[40:] if commit else "none"


def _labelled(table: pd.DataFrame) -> pd.DataFrame:
    """Where a cell has several lines, each is named by its latest weights."""
    several = table.groupby(_CELL[:-1])["line"].transform("max") > 0
    endings = (", weights " + table.groupby(_CELL)["weights"].transform("last").str[:8]).where(several, "")
    return table.assign(label=[Cell(row).label_with_batch for row in records(table[_CELL])] + endings)


def _rows(table: pd.DataFrame, metric: str) -> Iterator[list[Value]]:
    stepped = table[[f"{measure}_change" for measure in SUMMARY_MEASURES]].notna().any(axis=1)
    earlier = table.groupby(_CELL)["weights"].shift()
    table = table.assign(reweighted=earlier.notna() & (earlier != table["weights"]))
    for row in records(_labelled(table)[stepped | (table.groupby(_CELL).cumcount(ascending=False) < _LATEST)]):
        steps = [
            f"{formats.heading(metric if measure == 'quality' else measure)} {ratio - 1:+.1%}"
            for measure in SUMMARY_MEASURES
            if (ratio := row[f"{measure}_change"]) is not None
        ]
        figures: list[Entry] = [entry(Cell(row), measure) for measure in ("seconds", "quality")]
        yield [
            row["label"],
            _short(row["commit"]),
            f"{row['committed']:%Y-%m-%d}",
            *figures,
            ", ".join(steps + ["with other weights"] * (bool(steps) and row["reweighted"])),
        ]


def _figures(table: pd.DataFrame) -> Iterator[Figure]:
    points = table[["order", "commit"]].drop_duplicates("order").sort_values("order")
    table = _labelled(table).assign(position=table["order"].rank(method="dense") - 1)
    names = [_short(each["commit"]) for each in records(points)]
    lines = [own for _, own in table.groupby(_CELL, sort=False)]
    for start in range(0, len(lines), _MOST_LINES)[:_MOST_FIGURES]:
        yield _figure(lines[start : start + _MOST_LINES], names)


def _figure(lines: list[pd.DataFrame], commits: list[str]) -> Figure:
    firsts, every = [records(line.head(1))[0] for line in lines], pd.concat(lines)
    methods = [row["method"] for row in firsts]
    styles: list[dict[str, Any]] = [each | {"markersize": 4} for each in variant_styles(methods, method_looks(methods))]
    legend = [Line2D([], [], label=row["label"], **style) for row, style in zip(firsts, styles, strict=True)]
    legend.append(Line2D([], [], label="Change point", **_CHANGE))
    measures = [each for each in ("seconds", "quality", "joules") if every[each].notna().any()]
    titles = [formats.heading(firsts[0]["metric"] if each == "quality" else each) for each in measures]
    figure, panels = panel_grid(titles, legend, columns=3, height=3.2, share_y=False)
    for panel, measure in zip(panels, measures, strict=True):
        for line, style in zip(lines, styles, strict=True):
            panel.plot(line["position"], line[measure], linewidth=0.8, markevery=max(len(line) // 12, 1), **style)
        stepped = every[every[f"{measure}_change"].notna()]
        panel.plot(stepped["position"], stepped[measure], **_CHANGE)
        choose_scale(panel, "y", every[measure].dropna().tolist(), may_be_log=measure != "quality")
        panel.xaxis.set_major_locator(MaxNLocator(3, integer=True, min_n_ticks=1))
        panel.xaxis.set_major_formatter(
            FuncFormatter(lambda at, _: commits[int(at)][:8] if 0 <= at < len(commits) else "")
        )
        panel.set_xlabel("Commit")
    return figure


def _png(figure: Figure) -> str:
    figure.savefig(file := io.BytesIO(), format="png", dpi=150)
    return base64.b64encode(file.getvalue()).decode()
