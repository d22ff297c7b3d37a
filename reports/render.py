"""Run folders to one self-contained page, with its figures as files beside it."""

import base64
import json
import re
from itertools import chain
from pathlib import Path
from typing import Any

import jinja2
import matplotlib.style

from harness.errors import InputError
from harness.store.atomic import atomic_path, write_bytes
from harness.store.columns import LOWER_IS_BETTER
from harness.store.folder import FIGURES_FOLDER, INFO_FILE, REPORT_FILE, TABLES_FOLDER, Run, check_writable
from harness.store.journal import read_so_far
from reports import formats
from reports.analysis.study import Study
from reports.canvas import STYLE, Plot
from reports.cells import RANDOM_WEIGHTS
from reports.comparison_plots import comparison_plots
from reports.exports import export
from reports.findings import findings
from reports.outputs import side_by_side, trajectories
from reports.plots import plots
from reports.remarks import remarks
from reports.series import Looks, method_looks
from reports.sheets import results_sheet, sheets
from reports.tables import DETAIL_COLUMNS, result_columns, tables

_RUNS_OF_A_PAGE = re.compile(rb'<meta name="ncm-bench-runs" content="([0-9a-f ]*)">')


def render(folders: list[Path], out: Path | None = None) -> Path:
    """Write `report.html`, `figures/` and `tables/` into `out`, or into the one run's folder. Returns the page."""
    runs = {run.identity[:8]: run for run in map(read_so_far, folders)}
    if out is None:
        if len(runs) != 1:
            raise InputError("A report of several runs needs a folder of its own. Name one with --out.")
        out = folders[0]
    _check_out(out, folders, set(runs))
    out.mkdir(parents=True, exist_ok=True)

    looks = method_looks(method for run in runs.values() for method in run.results["method"])
    # From the defaults, so that a user's matplotlibrc changes nothing.
    with matplotlib.style.context(STYLE, after_reset=True):
        sections = [
            _section(identity, run, looks, out, f"{run.info['name'][:60]}-{identity}-" * (len(runs) > 1))
            for identity, run in runs.items()
        ]
    page = templates().get_template("report.html").render(sections=sections, formats=formats, random=RANDOM_WEIGHTS)
    write_bytes(out / REPORT_FILE, page.encode())
    return out / REPORT_FILE


def templates() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def _check_out(out: Path, folders: list[Path], identities: set[str]) -> None:
    """A run's folder takes only that run's report. Elsewhere, a page is replaced only by one with all of its runs."""
    check_writable(out)
    if (out / INFO_FILE).exists():
        if len(identities) > 1 or not any(out.samefile(folder) for folder in folders):
            raise InputError(f"{out} holds a run, and takes no report but that run's own. Choose another with --out.")
    elif (out / REPORT_FILE).exists():
        found = _RUNS_OF_A_PAGE.search((out / REPORT_FILE).read_bytes())
        if not found or not identities.issuperset(found[1].decode().split()):
            raise InputError(f"{out / REPORT_FILE} reports on something else. Choose another --out, or delete it.")


def _section(identity: str, run: Run, looks: Looks, out: Path, prefix: str) -> dict[str, Any]:
    study = Study.of(run)
    cells, compared = study.cells, sheets(study)
    results = tables(run, cells, result_columns(run))
    for sheet in (*compared, *(results_sheet(f"results-{number}", each) for number, each in enumerate(results, 1))):
        export(sheet, out / TABLES_FOLDER / _file_name(prefix + sheet.name))
    figures = chain(plots(run, cells, looks), comparison_plots(study, looks))
    return {
        "identity": identity,
        "info": run.info,
        "suite": json.dumps(run.info["suite"], indent=2, ensure_ascii=False),
        "findings": findings(study),
        "remarks": remarks(run, cells),
        "figures": [_save(plot, out / FIGURES_FOLDER, _file_name(prefix + plot.name)) for plot in figures],
        "sheets": [(sheet, _file_name(prefix + sheet.name)) for sheet in compared],
        "results": results,
        "details": tables(run, [cell for cell in cells if cell["status"] != "failed"], DETAIL_COLUMNS),
        "outputs": side_by_side(run, cells),
        "trajectories": trajectories(run, cells),
        "lowest_is_best": study.quality.metric in LOWER_IS_BETTER,
    }


def _file_name(name: str) -> str:
    return re.sub(r"[^\w-]", "_", name)


def _save(plot: Plot, folder: Path, name: str) -> dict[str, Any]:
    folder.mkdir(exist_ok=True)
    for suffix in ("png", "pdf"):
        with atomic_path(folder / f"{name}.{suffix}") as path:
            plot.figure.savefig(path)
    png = base64.b64encode((folder / f"{name}.png").read_bytes()).decode()
    return {
        "title": plot.title,
        "caption": plot.caption,
        "name": name,
        "png": png,
        "inches": plot.figure.get_figwidth(),
    }
