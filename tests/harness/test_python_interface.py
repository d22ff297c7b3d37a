"""`harness.run` from a script, and a sampler that is installed as a package."""

import os
import shutil

import pytest
import torch
from commands import SAMPLERS, SUDOKU, scripted

import harness
from harness.errors import InputError


def test_a_script_gets_the_results_and_keeps_its_own_state(tmp_path, monkeypatch):
    """Its folder has packages with the names of ours, and its sampler is known only by an entry point."""
    for package in ("reports", "suites"):
        (tmp_path / package).mkdir()
        (tmp_path / package / "__init__.py").write_text("raise ImportError('the wrong package')")
    (tmp_path / "site/mine-1.dist-info").mkdir(parents=True)
    (tmp_path / "site/mine-1.dist-info/METADATA").write_text("Name: mine\nVersion: 1\n")
    (tmp_path / "site/mine-1.dist-info/entry_points.txt").write_text(
        "[ncm_bench.methods]\nmine = my_samplers:Scripted\n"
    )
    shutil.copy(SAMPLERS, tmp_path / "site/my_samplers.py")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.syspath_prepend(tmp_path / "site")

    def state():
        return dict(os.environ), torch.get_num_threads(), torch.get_rng_state().tolist(), os.sched_getaffinity(0)

    before, suite = state(), {"task": SUDOKU, "models": {"mine": {"weights": "random"}, "other": scripted()}}
    options = {"samples": 4, "batch_size": [2, 4], "repeats": 1, "models": ["mine"], "mlflow": False}
    results = harness.run(suite, set={"models.mine.settings": {"calls": 3, "fault": ["", "raise"]}}, **options)
    assert state() == before
    assert results[["batch_size", "status"]].to_numpy().tolist() == [[2, "ok"], [2, "failed"], [4, "ok"], [4, "failed"]]
    assert results["nfe"].dropna().tolist() == [3, 3]
    assert (tmp_path / results.attrs["folder"] / "report.html").exists()
    assert not list(tmp_path.glob(".suite*"))


def test_bad_input_is_raised_with_its_message(tmp_path):
    with pytest.raises(InputError, match=r"^.*unknown suite 'dmeo'"):
        harness.run("dmeo", tmp_path / "run")


def test_a_mistaken_option_is_raised_without_the_usage_text(tmp_path):
    with pytest.raises(InputError, match=r"^Invalid value for '--samples'"):
        harness.run("demo", tmp_path / "run", samples="many")
