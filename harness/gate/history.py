"""Each cell over the commits of a suite, from the summaries that MLflow holds."""

from collections import defaultdict
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Any

import pandas as pd

from harness.errors import InputError
from harness.gate.change_points import change_points
from harness.store.cell_settings import renamed
from harness.store.columns import SUMMARY_MEASURES
from harness.system.common_names import ROOT
from harness.system.git import git

_CELL = ["suite", "hardware", "protocol", "metric", "model", "method", "trained", "settings", "batch_size"]
SERIES = [*_CELL, "line"]
COLUMNS = [*SERIES, "weights", "order", "commit", "committed", "runs", "run_id", *SUMMARY_MEASURES]
_LEAST_RATIOS = {"nfe": 1.0, "flops": 1.0, "quality": 1.01}
_LEAST_RATIO = 1.05

Summary = dict[str, Any]


def history_table(summaries: list[Summary]) -> pd.DataFrame:
    """A row for each cell, commit and weights, oldest first, with the medians of its runs.

    `MEASURE_change` is the ratio of the new level to the old at the commit where that measure stepped.
    """
    changes = [f"{measure}_change" for measure in SUMMARY_MEASURES]
    if not any(summary["cells"] for summary in summaries):
        return pd.DataFrame(columns=[*COLUMNS, *changes])
    rows = pd.DataFrame(_rows(_in_order(summaries)))
    rows[list(SUMMARY_MEASURES)] = rows[list(SUMMARY_MEASURES)].astype(float)
    how: dict[str, Any] = {name: (name, "median") for name in SUMMARY_MEASURES}
    how |= {"commit": ("commit", "first"), "committed": ("committed", "first")}
    how |= {"runs": ("run_id", "size"), "run_id": ("run_id", "last")}
    table = rows.groupby([*_CELL, "order", "weights"], sort=False).agg(**how).reset_index()
    table["line"] = pd.concat([_lines(own) for _, own in table.groupby(_CELL, sort=False)])
    table = table.sort_values([*SERIES, "order"], ignore_index=True).reindex(columns=COLUMNS + changes)
    for _, series in table.groupby(SERIES, sort=False):
        for measure in SUMMARY_MEASURES:
            known = series[measure].dropna()
            for index, ratio in change_points(known.to_numpy(), _LEAST_RATIOS.get(measure, _LEAST_RATIO)):
                table.loc[known.index[index], f"{measure}_change"] = ratio
    return table


def _in_order(summaries: list[Summary]) -> list[Summary]:
    """Sorted by a new key, `order`, which the runs of one commit have in common."""
    runs = pd.DataFrame(summaries).reindex(columns=["run_id", "commit", "dirty", "committed", "started", "ancestors"])
    # A run outside a repository, or on edited files, is of no commit, and stands alone at its own time.
    loose = runs["commit"].isna() | runs["dirty"].eq(True)
    runs["point"] = runs["commit"].mask(loose, runs["run_id"])
    for column in ("committed", "started"):
        runs[column] = pd.to_datetime(runs[column], utc=True, format="ISO8601")
    runs["committed"] = runs["committed"].mask(loose).fillna(runs["started"])
    runs = runs.sort_values("started", kind="stable")
    points = runs.groupby("point", sort=False)[["committed", "ancestors"]].first()
    counts = points.loc[runs.loc[~loose, "point"].unique(), "ancestors"]
    points["rank"] = pd.Series(ranks({str(key): None if pd.isna(each) else each for key, each in counts.items()}))
    # Points of unknown ancestry go in by their dates, for which no commit is taken to be older than its ancestors.
    ranked = points.dropna(subset="rank").sort_values(["rank", "committed"], kind="stable")
    points.loc[ranked.index, "committed"] = ranked["committed"].cummax()
    order = {point: at for at, point in enumerate(points.sort_values(["committed", "rank"], kind="stable").index)}
    found = []
    for index, point, committed in runs[["point", "committed"]].itertuples():
        commit = summaries[index]["commit"]
        label = f"{commit} (edited)" if commit and loose[index] else commit
        found.append(summaries[index] | {"order": order[point], "commit": label, "committed": committed})
    return sorted(found, key=lambda summary: summary["order"])


def _rows(summaries: list[Summary]) -> list[dict[str, Any]]:
    """A cell goes by the name that it has under its method's latest defaults."""
    rows: dict[tuple[str, str], list[dict[str, Any]]] = defaultdict(list)
    latest: dict[tuple[str, str], dict[str, Any]] = {}
    for summary in summaries:
        by_model = defaultdict(list)
        for cell in summary["cells"]:
            row = summary | dict(zip(summary["columns"], cell, strict=True))
            by_model[row["model"]].append(row)
        for model, own in by_model.items():
            key, described = (summary["suite"], model), summary["models"].get(model, {})
            defaults, weights = described.get("defaults", {}), described.get("weights", "")
            if latest.setdefault(key, defaults) != defaults:
                olds, news = (list(dict.fromkeys(row["settings"] for row in each)) for each in (rows[key], own))
                names, latest[key] = renamed(olds, latest[key], news, defaults), defaults
                rows[key] = [row | {"settings": names[row["settings"]]} for row in rows[key]]
            # A plug-in's file lies elsewhere in each checkout.
            rows[key] += [row | {"weights": weights, "method": PurePath(row["method"]).name} for row in own]
    return [row for own in rows.values() for row in own]


def _lines(points: pd.DataFrame) -> pd.Series:
    """Weights that replace others go on with their line. Weights that are in use side by side get a line each."""
    spans = points.groupby("weights", sort=False)["order"].agg(["min", "max"]).sort_values("min", kind="stable")
    ends: dict[int, int] = {}
    lines = {}
    for weights, first, last in spans.itertuples():
        lines[weights] = next((line for line, end in ends.items() if end < first), len(ends))
        ends[lines[weights]] = last
    return points["weights"].map(lines)


def ranks(ancestors: dict[str, int | None]) -> dict[str, int]:
    """A number for as many commits as possible, which is higher than that of any commit they descend from.

    Dates do not give the order: a rebase makes them equal, and clocks differ.
    `ancestors` has the counts that the runs recorded. A repository that a run may have started in can know more.
    """
    recorded = {commit: count for commit, count in ancestors.items() if count is not None}
    folders = [Path(), ROOT] if (ROOT / ".git").exists() else [Path()]
    return max([*(_ranks_in(folder, set(ancestors)) for folder in folders), recorded], key=len)


def _ranks_in(folder: Path, commits: set[str]) -> dict[str, int]:
    with suppress(InputError):
        if git(folder, "rev-parse", "--is-shallow-repository").strip() == b"false":
            # The commits come from a store that others write to, so none may read as an option.
            given = "".join(f"{commit}\n" for commit in commits if commit.isalnum()).encode()
            ordered = git(folder, "rev-list", "--date-order", "--reverse", "--ignore-missing", "--stdin", given=given)
            return {commit: rank for rank, commit in enumerate(ordered.decode().split()) if commit in commits}
    return {}
