"""Each cell over the commits of a suite, from the summaries that MLflow holds."""

from typing import Any

import pandas as pd

from harness.gate.change_points import change_points
from harness.store.columns import SUMMARY_MEASURES

SERIES = ["suite", "hardware", "protocol", "metric", "model", "method", "trained", "settings", "batch_size"]
COLUMNS = [*SERIES, "commit", "committed", "runs", "run_id", *SUMMARY_MEASURES]
_LEAST_RATIOS = {"nfe": 1.0, "flops": 1.0, "quality": 1.01}
_LEAST_RATIO = 1.05


def history_table(summaries: list[dict[str, Any]]) -> pd.DataFrame:
    """A row for each cell and commit, oldest first, with the medians of its runs.

    `MEASURE_change` is the ratio of the new level to the old at the commit where that measure stepped.
    """
    changes = [f"{measure}_change" for measure in SUMMARY_MEASURES]
    rows = pd.DataFrame(
        [
            {**summary, **dict(zip(summary["columns"], cell, strict=True))}
            for summary in sorted(summaries, key=lambda summary: summary["started"])
            for cell in summary["cells"]
        ]
    )
    if rows.empty:
        return pd.DataFrame(columns=[*COLUMNS, *changes])
    # A run outside a repository, or on edited files, is of no commit, and stands alone at its own time.
    loose = rows["commit"].isna() | rows["dirty"].eq(True)
    rows["point"] = rows["commit"].mask(loose, rows["run_id"])
    rows["commit"] = rows["commit"].mask(loose, rows["commit"] + " (edited)")
    rows["committed"] = pd.to_datetime(
        rows["committed"].mask(loose).fillna(rows["started"]), utc=True, format="ISO8601"
    )
    rows[list(SUMMARY_MEASURES)] = rows[list(SUMMARY_MEASURES)].astype(float)
    how: dict[str, Any] = {name: (name, "median") for name in SUMMARY_MEASURES}
    how |= {"commit": ("commit", "first"), "committed": ("committed", "first")}
    how |= {"runs": ("run_id", "size"), "run_id": ("run_id", "last")}
    table = rows.groupby([*SERIES, "point"], sort=False).agg(**how).reset_index()
    table = table.sort_values([*SERIES, "committed"], kind="stable", ignore_index=True).reindex(
        columns=COLUMNS + changes
    )
    for _, series in table.groupby(SERIES, sort=False):
        for measure in SUMMARY_MEASURES:
            known = series[measure].dropna()
            for index, ratio in change_points(known.to_numpy(), _LEAST_RATIOS.get(measure, _LEAST_RATIO)):
                table.loc[known.index[index], f"{measure}_change"] = ratio
    return table
