import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pyarrow.parquet as pq
import pytest

from harness.errors import InputError
from harness.store.folder import check_free, claim, make_run, read_run, records, write_run
from harness.system.atomic import atomic_path


def small_run(name="démo"):
    results = [
        {"model": "ar", "cell": 0, "status": "ok", "trained": True, "seconds": 1.5, "peak_memory": 2**53 + 1, "wer": 3},
        {"cell": 1, "model": "duo", "status": "failed", "reason": "out of memory", "joules": None},
    ]
    timings = [{"cell": 0, "repeat": 0, "worker": 0, "seconds": 1.5}]
    samples = [{"cell": 0, "index": 0, "input": "007", "reference": None, "output": ""}]
    return make_run({"name": name}, results, timings, samples, [])


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def folder(tmp_path):
    claim(tmp_path / "run")
    write_run(tmp_path / "run", small_run())
    return tmp_path / "run"


def test_atomic_path_replaces_on_success_with_normal_permissions(tmp_path):
    (tmp_path / "plain").write_text("")
    (tmp_path / "file").write_text("old")
    with atomic_path(tmp_path / "file") as path:
        path.write_text("new")
        assert (tmp_path / "file").read_text() == "old"
    assert contents(tmp_path) == {"plain": b"", "file": b"new"}
    assert (tmp_path / "file").stat().st_mode == (tmp_path / "plain").stat().st_mode


def test_atomic_path_leaves_no_trace_of_an_interrupted_write(tmp_path):
    (tmp_path / "file").write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic_path(tmp_path / "file") as path:
        path.write_text("ha")
        raise KeyboardInterrupt
    assert contents(tmp_path) == {"file": b"old"}


def test_a_run_comes_back_as_written(folder):
    run = read_run(folder)
    assert run.info == {"format_version": 1, "name": "démo"}
    for name in ("results", "timings", "samples", "power"):
        pd.testing.assert_frame_equal(getattr(run, name), getattr(small_run(), name))
    sample = records(run.samples)[0]
    assert (sample["input"], sample["reference"], sample["output"]) == ("007", None, "")


def test_missing_values_are_parquet_nulls_and_extra_columns_are_kept(folder):
    table = pq.read_table(folder / "results.parquet").to_pydict()
    assert table["joules"] == table["gen_ppl_high"] == [None, None]
    assert table["reason"] == [None, "out of memory"]
    assert table["peak_memory"] == [2**53 + 1, None]
    assert list(table)[-1] == "wer" and table["wer"] == [3, None]


def test_columns_and_types_do_not_depend_on_the_rows():
    empty = make_run({}, [], [], [], [])
    pd.testing.assert_series_equal(empty.results.dtypes, small_run().results.dtypes.drop("wer"))
    pd.testing.assert_series_equal(empty.samples.dtypes, small_run().samples.dtypes)


@pytest.mark.parametrize("take", [check_free, claim, lambda folder: write_run(folder, small_run("other"))])
def test_a_run_is_never_overwritten(folder, take):
    before = contents(folder)
    with pytest.raises(InputError, match="already holds a run"):
        take(folder)
    assert contents(folder) == before


def test_check_free_creates_nothing_and_protects_other_files(tmp_path):
    check_free(tmp_path / "a" / "b")
    assert not contents(tmp_path)
    (tmp_path / "notes.txt").write_text("")
    check_free(tmp_path)
    with pytest.raises(InputError, match=r"notes\.txt is not a folder"):
        check_free(tmp_path / "notes.txt" / "run")
    (tmp_path / "results.parquet").write_text("")
    with pytest.raises(InputError, match=r"results\.parquet"):
        check_free(tmp_path)


def test_one_of_several_simultaneous_claims_wins(tmp_path, monkeypatch):
    all_found_it_free = threading.Barrier(4)
    monkeypatch.setattr("harness.store.folder.check_free", lambda folder: all_found_it_free.wait())
    with ThreadPoolExecutor(4) as pool:
        attempts = [pool.submit(claim, tmp_path / "run") for _ in range(4)]
    assert sorted(type(attempt.exception()).__name__ for attempt in attempts) == ["InputError"] * 3 + ["NoneType"]


def test_missing_and_unfinished_runs_are_named(tmp_path):
    with pytest.raises(InputError, match="not a run folder"):
        read_run(tmp_path / "run")
    claim(tmp_path / "run")
    with pytest.raises(InputError, match="unfinished"):
        read_run(tmp_path / "run")


@pytest.mark.parametrize("name", ["run.json", "results.parquet", "timings.parquet", "samples.parquet", "power.parquet"])
def test_a_truncated_or_missing_file_is_named(folder, name):
    whole = (folder / name).read_bytes()
    (folder / name).write_bytes(whole[: len(whole) // 2])
    with pytest.raises(InputError, match=name):
        read_run(folder)
    (folder / name).unlink()
    with pytest.raises(InputError, match=name):
        read_run(folder)


def test_a_newer_format_is_refused(folder):
    (folder / "run.json").write_text(json.dumps({"format_version": 2}))
    with pytest.raises(InputError, match="format version 2"):
        read_run(folder)
