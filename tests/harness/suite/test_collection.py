import json
from pathlib import Path

import pytest
from commands import command, scripted, write_suite
from stored_runs import Page

from harness.errors import InputError
from harness.runner import job
from harness.store.folder import read_run
from harness.suite.collection import load_collection, parts_of


def paper(overrides=(), models=None, weights=None, gpu=True):
    overrides = list(overrides)
    return parts_of(load_collection("paper", overrides), overrides, models, weights, lambda: gpu)


def test_an_override_goes_to_the_part_that_it_names_or_to_all_that_it_fits():
    chosen = ("suites", ["paper-xsum", "paper-scaling"])
    parts = paper([chosen, ("repeats", 2), ("paper-xsum.repeats", 7), ("models.duo.settings.steps", 3)])
    assert {name: suite.repeats for name, suite in parts.items()} == {"paper-xsum": 7, "paper-scaling": 2}
    assert parts["paper-xsum"].models["duo"].settings[0]["steps"] == 3
    assert parts["paper-scaling"].claims.departures == []
    assert {name: list(suite.models) for name, suite in paper([chosen], "aurora").items()} == {"paper-xsum": ["aurora"]}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"overrides": [("suites", "paper-xsun")]}, "did you mean 'paper-xsum'"),
        ({"overrides": [("suites", "paper-xsum")], "models": "aurore"}, "did you mean 'aurora'"),
        ({"weights": Path("checkpoints")}, "one's folder"),
    ],
)
def test_what_fits_no_part_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        paper(**options)


def test_only_random_weights_on_a_cpu_shrink_the_networks():
    def depth(**options):
        return paper([("suites", "paper-xsum")], **options)["paper-xsum"].network["depth"]

    random = Path("random")
    assert [depth(weights=random), depth(gpu=False), depth(weights=random, gpu=False)] == [12, 12, 2]


def test_an_ablation_is_timed_with_random_weights_until_it_is_trained(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("checkpoints/paper-ablations/base").mkdir(parents=True)
    models = paper([("suites", "paper-ablations")])["paper-ablations"].models
    assert (models["base"].weights, models["cosine"].weights) == (None, "random")


def test_a_dry_run_lists_each_download_once_with_the_parts_that_need_it():
    lines = command("run", "paper", "--dry-run", "--set", "suites=[paper-lm1b,paper-scaling]").out.splitlines()
    assert [line for line in lines if "gpt2-large" in line] == [
        "    judge: openai-community/gpt2-large (for paper-lm1b, paper-scaling)"
    ]
    assert "    large: hazyresearch/ncm-checkpoints/lm1b/large (for paper-scaling)" in lines


@pytest.fixture
def both(tmp_path):
    for name in ("one", "two"):
        write_suite(tmp_path, {"a": scripted()}, samples=4, repeats=1).rename(tmp_path / f"{name}.yaml")
    (tmp_path / "both.yaml").write_text("suites: [one.yaml, two.yaml]")
    return "run", tmp_path / "both.yaml", "--local", "--no-mlflow", "--out", tmp_path / "out"


def test_a_part_that_cannot_be_planned_stops_the_run_before_any_is_measured(both):
    outcome = command(*both, "--set", "two.models.a.settings.nonsense=1")
    assert outcome.status == 2 and "part two" in outcome.error and not both[-1].exists()


def test_a_stopped_collection_keeps_its_finished_parts_and_reports_on_all(both, monkeypatch, draft_figures):
    out, measure = both[-1], job._Job.measure

    def stopping(self, plan, profile):
        if plan.suite.name == "two":
            raise KeyboardInterrupt
        measure(self, plan, profile)

    with monkeypatch.context() as patch:
        patch.setattr(job._Job, "measure", stopping)
        stopped = command(*both)
    assert stopped.status == 130 and "--resume" in stopped.error
    first = read_run(out / "parts/one").identity
    assert command("report", out).status == 0 and "unfinished: two." in Page(out / "report.html").text
    assert "--resume" in command(*both).error
    assert "began with one, two" in command(*both, "--resume", "--set", "suites=one").error

    assert command(*both, "--resume").status == 0
    assert read_run(out / "parts/one").identity == first
    assert json.loads((out / "collection.json").read_text())["parts"] == ["one", "two"]
    page = Page(out / "report.html")
    assert "unfinished" not in page.text and sum(attributes.get("class") == "run" for _, attributes in page.tags) == 2
