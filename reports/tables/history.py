"""A suite over its commits: each cell's latest commits, and every commit at which it changed."""

from collections.abc import Iterator

import pandas as pd

from harness.store.columns import SUMMARY_MEASURES
from harness.store.folder import records
from reports import formats
from reports.analysis.history import LINE, by_setup, labelled, short_commit
from reports.cells import NamedCell
from reports.tables.model import Number, Table, Value

_LATEST = 5


def history_tables(history: pd.DataFrame) -> list[Table]:
    return [_table(own) for own in by_setup(history)]


def _table(own: pd.DataFrame) -> Table:
    title, metric = "{suite} on {hardware} ({protocol})".format(**own.iloc[0]), own["metric"].iloc[0]
    headings = ["Cell", "Commit", "Date", "Seconds", formats.heading(metric), "Change point"]
    return Table("", title, "", headings, list(_rows(own, metric)))


def _rows(table: pd.DataFrame, metric: str) -> Iterator[list[Value]]:
    stepped = table[[f"{measure}_change" for measure in SUMMARY_MEASURES]].notna().any(axis=1)
    earlier = table.groupby(LINE)["weights"].shift()
    table = table.assign(reweighted=earlier.notna() & (earlier != table["weights"]))
    for row in records(labelled(table)[stepped | (table.groupby(LINE).cumcount(ascending=False) < _LATEST)]):
        steps = [
            f"{formats.heading(metric if measure == 'quality' else measure)} {ratio - 1:+.1%}"
            for measure in SUMMARY_MEASURES
            if (ratio := row[f"{measure}_change"]) is not None
        ]
        numbers = (Number.of(NamedCell(row), measure) for measure in ("seconds", "quality"))
        change = ", ".join(steps + ["with other weights"] * (bool(steps) and row["reweighted"]))
        yield [row["label"], short_commit(row["commit"]), f"{row['committed']:%Y-%m-%d}", *numbers, change]
