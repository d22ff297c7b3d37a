"""The history of a suite, as the tables and the figures take it."""

import pandas as pd

from harness.store.folder import records
from reports.cells import NamedCell

LINE = ["model", "trained", "settings", "batch_size", "line"]  # the columns that follow one cell over the commits


def by_setup(history: pd.DataFrame) -> list[pd.DataFrame]:
    return [own for _, own in history.groupby(["suite", "hardware", "protocol", "metric"], sort=False)]


def short_commit(commit: str | None) -> str:
    return commit[:8] + commit[40:] if commit else "none"


def labelled(table: pd.DataFrame) -> pd.DataFrame:
    """Where a cell has several lines, each is named by its latest weights."""
    several = table.groupby(LINE[:-1])["line"].transform("max") > 0
    endings = (", weights " + table.groupby(LINE)["weights"].transform("last").str[:8]).where(several, "")
    return table.assign(label=[NamedCell(row).label_with_batch for row in records(table[LINE])] + endings)
