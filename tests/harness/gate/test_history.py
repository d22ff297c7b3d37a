"""The table of `history`, from summaries as MLflow holds them."""

import random
import uuid

import pytest
from repositories import git

from harness.gate.history import history_table
from harness.store.columns import SUMMARY_MEASURES
from reports.tables.history import history_tables

NOON = "2026-03-01T12:00:00+00:00"


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def summary(commit, seconds, weights="w", defaults=(), method="ar", **keys):
    """`seconds` is that of one cell, or those of several by their settings."""
    cells = seconds if isinstance(seconds, dict) else {"{}": seconds}
    return {
        **dict.fromkeys(["suite", "hardware", "protocol"], "same"),
        **{"metric": "solved", "run_id": uuid.uuid4().hex, "started": NOON, "committed": NOON, "dirty": False},
        "commit": str(commit),
        "ancestors": commit if isinstance(commit, int) else None,
        "models": {"m": {"weights": weights, "defaults": dict(defaults)}},
        "columns": ["model", "method", "trained", "settings", "batch_size", *SUMMARY_MEASURES],
        "cells": [
            ["m", method, True, key, 8, own, *[None] * (len(SUMMARY_MEASURES) - 1)] for key, own in cells.items()
        ],
        **keys,
    }


def steps(summaries):
    return history_table(summaries).set_index("commit")["seconds_change"].dropna().round(6).to_dict()


@pytest.mark.parametrize("days", [[1] * 8, [9, 8, 7, 6, 5, 4, 3, 2]])
@pytest.mark.parametrize("recorded", [True, False])
def test_commits_go_by_ancestry_whatever_their_dates(tmp_path, monkeypatch, days, recorded):
    git("init", "--quiet")
    runs = []
    for index, date in enumerate(f"2026-03-0{day}T10:00:00+00:00" for day in days):
        git("commit", "--quiet", "--allow-empty", "--message", str(index), date=date)
        count = index + 1 if recorded else None
        runs.append(summary(git("rev-parse", "HEAD"), 5.0 if index >= 4 else 1.0, committed=date, ancestors=count))
    if recorded:
        monkeypatch.chdir(tmp_path.parent)
    assert steps(random.Random(0).sample(runs, 8)) == {runs[4]["commit"]: 5.0}


def test_a_run_on_edited_files_or_of_unknown_ancestry_goes_in_by_its_date():
    runs = [summary(number, 1.0, committed=f"2026-03-0{2 * number}T10:00:00+00:00") for number in (1, 2, 3)]
    runs += [summary(1, 1.0, dirty=True, started="2026-03-05T10:00:00+00:00"), summary("gone", 1.0)]
    assert history_table(runs)["commit"].tolist() == ["gone", "1", "2", "1 (edited)", "3"]


def test_weights_in_use_side_by_side_get_a_line_each():
    runs = [summary(number, seconds, name) for number in range(6) for name, seconds in (("small", 1), ("large", 9))]
    table = history_table(runs)
    assert table.groupby("line")["seconds"].agg(list).tolist() == [[1] * 6, [9] * 6]
    assert not steps(runs)
    assert {row[0] for row in history_tables(table)[0].rows} == {f"m, batch 8, weights {w}" for w in ("small", "large")}


def test_weights_that_replace_others_go_on_with_the_line_and_are_named_beside_a_step():
    runs = [summary(number, 1 + (number >= 3), f"w{number // 3}", method=f"/ci/{number}/m.py:M") for number in range(6)]
    assert steps(runs) == {"3": 2.0}
    assert "Seconds +100.0%, with other weights" in [row[-1] for row in history_tables(history_table(runs))[0].rows]


def test_a_changed_default_neither_joins_nor_splits_lines():
    before = [summary(number, {"{}": 4, '{"steps": 8}': 8}, defaults={"steps": 4}) for number in range(3)]
    after = [summary(number, {'{"steps": 4}': 4, "{}": 8}, defaults={"steps": 8}) for number in range(3, 6)]
    lines = history_table(before + after).groupby("settings")["seconds"].agg(list).to_dict()
    assert lines == {'{"steps": 4}': [4] * 6, "{}": [8] * 6}
