"""The page of a suite over its commits."""

import base64
import io
from pathlib import Path

import matplotlib.style
import pandas as pd
from matplotlib.figure import Figure

from harness.errors import InputError
from harness.store.folder import check_writable
from harness.system.atomic import write_bytes
from reports.analysis.history import by_setup
from reports.figures.canvas import STYLE
from reports.figures.history import history_figures
from reports.page.report import templates
from reports.tables.history import history_tables

_MARK = b'<meta name="ncm-bench-history">'


def render_history(history: pd.DataFrame, out: Path) -> Path:
    check_writable(out.parent)
    if out.exists() and (out.is_dir() or _MARK not in out.read_bytes()):
        raise InputError(f"{out} is not a page that `history` wrote. Choose another with --out.")
    with matplotlib.style.context(STYLE, after_reset=True):
        figures = [list(map(_png, history_figures(own))) for own in by_setup(history)]
    sections = zip(history_tables(history), figures, strict=True)
    out.parent.mkdir(parents=True, exist_ok=True)
    write_bytes(out, templates().get_template("history.html").render(sections=sections).encode())
    return out


def _png(figure: Figure) -> str:
    figure.savefig(file := io.BytesIO(), format="png", dpi=150)
    return base64.b64encode(file.getvalue()).decode()
