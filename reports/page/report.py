"""Run folders to one self-contained page, with its figures as files beside it."""

import base64
import io
import json
import re
from itertools import chain
from pathlib import Path
from typing import Any

import jinja2
import matplotlib.style

from harness.errors import InputError
from harness.store.columns import LOWER_IS_BETTER
from harness.store.folder import FIGURES_FOLDER, TABLES_FOLDER, Run
from harness.store.journal import read_so_far
from reports import formats
from reports.analysis.findings import findings
from reports.analysis.remarks import remarks
from reports.analysis.study import Study
from reports.cells import RANDOM_WEIGHTS
from reports.figures.canvas import STYLE, Plot
from reports.figures.comparisons import comparison_plots
from reports.figures.measures import plots
from reports.figures.series import Looks, method_looks
from reports.page.destination import Files, check_destination, fingerprint, write_report
from reports.page.outputs import side_by_side, trajectories
from reports.tables.comparisons import comparison_tables
from reports.tables.exports import exported
from reports.tables.results import DETAIL_COLUMNS, result_columns, result_tables

_UNDATED: dict[str, dict[str, None]] = {"png": {}, "pdf": {"CreationDate": None}}  # same figure, same file


def render(folders: list[Path], out: Path | None = None) -> Path:
    """Write `report.html`, `figures/` and `tables/` into `out`, or into the one run's folder. Returns the page."""
    runs = {run.identity[:8]: run for run in map(read_so_far, folders)}
    if out is None:
        if len(runs) != 1:
            raise InputError("A report of several runs needs a folder of its own. Name one with --out.")
        out = folders[0]
    check_destination(out, folders, set(runs))

    files: Files = {}
    looks = method_looks(method for run in runs.values() for method in run.results["method"])
    # From the defaults, so that a user's matplotlibrc changes nothing.
    with matplotlib.style.context(STYLE, after_reset=True):
        sections = [
            _section(identity, run, looks, files, f"{run.info['name'][:60]}-{identity}-" * (len(runs) > 1))
            for identity, run in runs.items()
        ]
    parts = {"sections": sections, "fingerprints": [fingerprint(*each) for each in files.items()]}
    page = templates().get_template("report.html").render(parts, formats=formats, random=RANDOM_WEIGHTS)
    return write_report(out, files, page)


def templates() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def _section(identity: str, run: Run, looks: Looks, files: Files, prefix: str) -> dict[str, Any]:
    """Adds its tables and figures to `files`."""
    study = Study.of(run)
    cells, compared = study.cells, comparison_tables(study)
    results = result_tables(run, cells, result_columns(run))
    for table in (*compared, *results):
        files |= exported(table, f"{TABLES_FOLDER}/{_file_name(prefix + table.name)}")
    figures = chain(plots(run, cells, looks), comparison_plots(study, looks))
    return {
        "identity": identity,
        "info": run.info,
        "suite": json.dumps(run.info["suite"], indent=2, ensure_ascii=False),
        "findings": findings(study),
        "remarks": remarks(run, cells),
        "figures": [_draw(plot, files, _file_name(prefix + plot.name)) for plot in figures],
        "comparisons": [(table, _file_name(prefix + table.name)) for table in compared],
        "results": results,
        "details": result_tables(run, [cell for cell in cells if cell["status"] != "failed"], DETAIL_COLUMNS),
        "outputs": side_by_side(run, cells),
        "trajectories": trajectories(run, cells),
        "lowest_is_best": study.quality.metric in LOWER_IS_BETTER,
    }


def _file_name(name: str) -> str:
    return re.sub(r"[^\w-]", "_", name)


def _draw(plot: Plot, files: Files, name: str) -> dict[str, Any]:
    for suffix, metadata in _UNDATED.items():
        drawn = io.BytesIO()
        plot.figure.savefig(drawn, format=suffix, metadata=metadata)
        files[f"{FIGURES_FOLDER}/{name}.{suffix}"] = drawn.getvalue()
    png = base64.b64encode(files[f"{FIGURES_FOLDER}/{name}.png"]).decode()
    return {
        "title": plot.title,
        "caption": plot.caption,
        "name": name,
        "png": png,
        "inches": plot.figure.get_figwidth(),
    }
