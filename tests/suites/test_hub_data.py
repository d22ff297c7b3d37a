"""A folder stands in for the hub. Once it is gone, its name is that of a data set that is out of reach."""

import shutil

import datasets
import pandas as pd
import pytest

from harness.errors import InputError
from suites.tasks.hub_data import load_split

NAME = "someone/stories"


@pytest.fixture
def leave_the_hub(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr("datasets.config.HF_HUB_OFFLINE", True)
    (tmp_path / NAME).mkdir(parents=True)
    for file in ("train-0", "train-1", "test-0"):
        pd.DataFrame({"text": [f"{file} a", f"{file} b"]}).to_parquet(tmp_path / NAME / f"{file}.parquet")

    def leave():
        shutil.rmtree(tmp_path / NAME)
        (tmp_path / "cache/stories").rename(tmp_path / "cache/someone___stories")  # as a hub's data set is filed

    return leave


def test_a_split_that_was_used_before_needs_no_hub(leave_the_hub):
    before = load_split(NAME, None, None, "train")
    datasets.load_dataset(NAME, data_files={"test": "train-0.parquet"})  # not the test split, whatever it is called
    leave_the_hub()
    after = load_split(NAME, None, None, "train")
    assert list(after["text"]) == list(before["text"]) == ["train-0 a", "train-0 b", "train-1 a", "train-1 b"]
    for revision, split in [(None, "test"), ("v2", "train")]:
        with pytest.raises(InputError, match=r"task\.data=FOLDER"):
            load_split(NAME, None, revision, split)


def test_a_data_set_that_the_user_loaded_whole_needs_no_hub(leave_the_hub):
    datasets.load_dataset(NAME)
    leave_the_hub()
    assert list(load_split(NAME, None, None, "test")["text"]) == ["test-0 a", "test-0 b"]
    with pytest.raises(InputError, match="not known to be revision v2"):
        load_split(NAME, None, "v2", "test")
