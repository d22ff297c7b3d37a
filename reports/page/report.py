"""Run folders to one self-contained page, with its figures as files beside it."""

import json
from pathlib import Path
from typing import Any

import jinja2
import matplotlib.style

from harness.errors import InputError
from harness.store.columns import LOWER_IS_BETTER
from harness.store.folder import Run
from harness.store.journal import read_so_far
from reports import formats
from reports.analysis.findings import findings
from reports.analysis.remarks import remarks
from reports.analysis.study import Study
from reports.analysis.subject import with_subject
from reports.cells import RANDOM_WEIGHTS, model_labels
from reports.figures.canvas import STYLE
from reports.figures.catalogue import figures
from reports.figures.series import Looks, method_looks
from reports.page.attachments import Attachments
from reports.page.destination import check_destination, fingerprint, write_report
from reports.page.outputs import side_by_side, trajectories
from reports.tables.comparisons import comparison_tables
from reports.tables.results import DETAIL_COLUMNS, main_tables, result_columns, result_tables


def render(folders: list[Path], out: Path | None = None, subject: str | None = None) -> Path:
    """Write `report.html`, and the files beside it, into `out` or into the one run's folder. Returns the page."""
    runs = {run.identity[:8]: run for run in map(read_so_far, folders)}
    runs = dict(zip(runs, with_subject(list(runs.values()), subject), strict=True))
    if out is None:
        if len(runs) != 1:
            raise InputError("A report of several runs needs a folder of its own. Name one with --out.")
        out = folders[0]
    check_destination(out, folders, set(runs))

    attachments = Attachments()
    looks = method_looks(method for run in runs.values() for method in run.results["method"])
    # From the defaults, so that a user's matplotlibrc changes nothing.
    with matplotlib.style.context(STYLE, after_reset=True):
        sections = [
            _section(identity, run, looks, attachments, f"{run.info['name'][:60]}-{identity}-" * (len(runs) > 1))
            for identity, run in runs.items()
        ]
    files = attachments.files()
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


def _section(identity: str, run: Run, looks: Looks, attachments: Attachments, prefix: str) -> dict[str, Any]:
    """What the page shows of a run. Its tables and figures are added to `attachments`."""
    study = Study.of(run)
    cells = study.cells
    attachments.add_section(run.info["name"])
    compared = [
        (each, attachments.add_table(each, prefix)) for each in (*main_tables(study), *comparison_tables(study))
    ]
    results = result_tables(run, cells, result_columns(run))
    for table in results:
        attachments.add_table(table, prefix)
    return {
        "identity": identity,
        "info": run.info,
        "labels": model_labels(run),
        "suite": json.dumps(run.info["suite"], indent=2, ensure_ascii=False),
        "findings": findings(study),
        "remarks": remarks(run, cells),
        "figures": [attachments.add_figure(plot, prefix) for plot in figures(study, looks)],
        "comparisons": compared,
        "results": results,
        "details": result_tables(run, [cell for cell in cells if cell["status"] != "failed"], DETAIL_COLUMNS),
        "outputs": side_by_side(run, cells),
        "trajectories": trajectories(run, cells),
        "lowest_is_best": study.quality.metric in LOWER_IS_BETTER,
    }
