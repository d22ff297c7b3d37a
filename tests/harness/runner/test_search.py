"""The search for matched quality, on samplers whose cost and quality are known for every setting."""

import math
from dataclasses import replace

import pytest
import samplers
from commands import measure, write_suite
from pydantic import Field

from harness.errors import InputError
from harness.gate.comparison import compare_runs
from harness.method import Settings
from harness.runner.plan import make_plan
from harness.schema import Schema
from harness.store.journal import Journal
from harness.suite.file import load_suite
from harness.weights.checkpoint import Checkpoint, write_checkpoint
from harness.workers.worker import Worker
from reports.analysis.choices import budget_outcomes, search_outcomes
from reports.analysis.findings import findings
from reports.analysis.speed_ups import of_first_model
from reports.analysis.study import Study
from reports.analysis.subject import with_subject
from suites.tasks.sudoku.text import sudoku_codec

PUZZLES = 10


class TabledConfig(Schema):
    solved: list[int]  # how many puzzles one call solves, then two calls, and so on; the last holds from there on


class Tabled(samplers.Scripted):
    """For 6x6 puzzles with one blank, all in one batch. Each call takes a second."""

    config_type = TabledConfig
    settings_type = samplers.CurveSettings

    def calls(self, settings):
        return settings.steps

    def sample(self, batch, settings):
        rows, calls = batch.prompt.tokens.view(-1, 6, 6), self.calls(settings)
        self.run(self.layer.weight.new_ones(len(batch), samplers.WIDTH), calls)
        samplers.Clock.now += calls
        answers = rows.where(rows > 0, 21 - rows.sum(2, keepdim=True))
        answers[self.config.solved[:calls][-1] :] = 1
        return answers.flatten(1)


class ThresholdSettings(Settings):
    dials = ("threshold",)
    threshold: float = Field(0.9, gt=0, le=1)


class Threshold(Tabled):
    settings_type = ThresholdSettings

    def calls(self, settings):
        return math.ceil(20 * settings.threshold)


class StrideSettings(Settings):
    stride: int = 1


class Stride(Tabled):
    """Its dial is not declared, and makes it cheaper."""

    settings_type = StrideSettings

    def calls(self, settings):
        return math.ceil(36 / settings.stride)


def model(solved, kind="Tabled", **settings):
    return f"{__file__}:{kind}", {"solved": solved}, settings


def from_call(call, solved=8):
    return [0] * (call - 1) + [solved]


@pytest.fixture
def suite(tmp_path, monkeypatch):
    monkeypatch.setattr("harness.workers.worker.time", samplers.Clock)

    def write(models, **keys):
        codec, entries = sudoku_codec(6), {}
        for name, (method, config, settings) in ({"new": model([8], steps=2)} | models).items():
            empty = Checkpoint(method, config, codec.layout, None, lambda: codec.tokenizer)
            (tmp_path / name).mkdir()
            write_checkpoint(tmp_path / name, replace(empty, tensors=empty.build().state_dict()))
            entries[name] = {"method": method, "weights": name, "settings": settings}
        task = {"kind": "sudoku", "size": 6, "clues": 35}
        return write_suite(tmp_path, entries, task=task, samples=PUZZLES, batch_sizes=PUZZLES, **keys)

    return write


@pytest.fixture
def study(suite, tmp_path):
    return lambda models, **keys: Study.of(measure(suite(models, **keys), tmp_path / "run"))


def headline(study):
    """By rival, the words before the speed-up of the subject's best cell, and its value."""
    (own,) = study.speed_ups.values()
    return {each.rival["model"]: (each.bound, each.ratio.value) for each in of_first_model(own)}


def test_the_match_does_not_depend_on_what_is_listed(study):
    dip = [1, 2, 8, 5, 5, 5, 9]
    rivals = {
        "ends": model(dip, steps=[1, 36]),
        "all": model(dip, steps=[1, 2, 3, 4, 7]),
        "far": model(from_call(19), steps=1),
        "spike": model([*[1] * 11, 7, 7, 8, 7], steps=1),
        "never": model([1, 2, 3], steps=1),
    }
    found = study(rivals, heat_size=4)
    expected = {"ends": ("", 1.5), "all": ("", 1.5), "far": ("", 9.5), "spike": ("", 7), "never": ("at least", 1.5)}
    assert headline(found) == expected
    assert [bool(cell["searched"]) for cell in found.cells] == [False] * 11 + [True] * 4
    assert {cell["heat"] for cell in found.cells[11:]} == {found.cells[0]["heat"]} != {found.cells[1]["heat"]}
    assert "new steps=2 (Solved % 80.00 at 2 NFE) is 1.50" in findings(found)[-1]
    assert "as fast as ends (80.00 at 3 NFE)" in findings(found)[-1]
    tried = {probe["nfe"]: why for probe, why in search_outcomes(found.run) if probe["model"] == "ends"}
    assert tried == {1: "Falls short of #0.", 2: "Falls short of #0.", 3: "The cheapest that reaches #0."}


def test_a_ratio_that_was_not_searched_is_an_upper_bound(study):
    found = study({"old": model(from_call(3), steps=[1, 8]), "hidden": model(from_call(3), "Stride")})
    assert headline(found) == {"old": ("", 1.5), "hidden": ("at most", 18)}
    assert headline(Study.of(*with_subject([found.run], "old")))["new"] == ("at most", 0.25)
    del found.run.info["matches"], found.run.info["dials"]
    assert "is at most 1.50" in findings(Study.of(found.run))[-1]
    with pytest.raises(InputError, match="did you mean 'old'"):
        with_subject([found.run], "olde")


@pytest.mark.parametrize(("solved", "keys", "said"), [(0, {}, "next to nothing"), (8, {"search": False}, "at most 8")])
def test_nothing_is_searched_for_a_score_of_zero_or_when_told_not_to(study, solved, keys, said):
    found = study({"new": model([solved]), "old": model(from_call(3), steps=8)}, **keys)
    assert len(found.cells) == 2 and said in findings(found)[1]
    assert not [probe for probe in found.run.info["probes"] if probe["model"] == "old"]


def test_any_numeric_setting_is_a_dial_whichever_way_its_cost_goes(study):
    rising = [0, 1, 2, 3, 4, 5, 6, 6, 6, 6, 6, 6, 8]
    rivals = {"fraction": model(rising, "Threshold"), "stride": model(rising, "Stride"), "plain": model(rising)}
    found = study(rivals, budgets={"nfe": [5, 7], "dials": ["threshold", "stride"]})
    chosen = [{name: cell["nfe"] for name, cell in contest.chosen.items()} for contest in found.contests]
    assert chosen == [{"new": n, "fraction": n, "stride": n - 1 + (n == 5), "plain": n} for n in (5, 7)]
    assert headline(found) == {"fraction": ("", 6.5), "stride": ("", 9), "plain": ("", 6.5)}
    curve = {cell["nfe"] for cell in found.cells if cell["model"] == "fraction" and cell["searched"]}
    assert len(curve) >= 5 and {1, 20} <= curve
    why = {probe["nfe"]: text for probe, text in budget_outcomes(found.run) if probe["model"] == "plain"}
    five, seven = (contest.chosen["plain"]["cell"] for contest in found.contests)
    assert why[1] == f"Within 5 NFE: #{five} scores better. Within 7 NFE: #{seven} scores better."
    assert why[7] == "Within 7 NFE: chosen."


def test_probes_are_not_timed_and_searched_cells_resume_and_stay_out_of_compare(suite, tmp_path, monkeypatch):
    path = suite({"old": model(from_call(3), steps=[1, 8])}, heat_size=1, budgets={"nfe": 1, "dials": "steps"})
    timed, time, add = [], Worker.time, Journal.add
    with monkeypatch.context() as patch:
        patch.setattr(Worker, "time", lambda worker, cell: timed.append(cell) or time(worker, cell))
        whole = measure(path, tmp_path / "whole")
        patch.setattr(Journal, "add", lambda journal, heat, entries: add(journal, heat, entries) or 1 / 0)
        assert sorted(timed) == sorted(2 * whole.results["cell"].tolist())
        with pytest.raises(ZeroDivisionError):
            measure(path, tmp_path / "stopped")
    resumed = measure(path, tmp_path / "stopped", resume=True)
    columns = ["cell", "settings", "searched", "heat", "solved"]
    assert resumed.results[columns].equals(whole.results[columns]) and whole.results["searched"].sum() == 1
    assert (resumed.info["matches"], resumed.info["probes"]) == (whole.info["matches"], whole.info["probes"])
    unsearched = measure(path, tmp_path / "unsearched", overrides=[("search", False)])
    for compared in (compare_runs(whole, unsearched), compare_runs(whole, resumed)):
        assert not compared.measures["settings"].str.contains("3").any()


def test_the_subject_is_the_first_model_that_is_not_inherited(suite, tmp_path):
    suite({"old": model([1])})
    mine = tmp_path / "mine.yaml"
    added = f"mine: {{method: '{__file__}:Tabled', weights: old}}"
    mine.write_text(f"extends: suite.yaml\nmodels: {{old: {{label: Old}}, {added}}}")

    def subject(*overrides, models=None):
        return make_plan(load_suite(str(mine), overrides, models)).subject

    assert (subject(), subject(("subject", "old")), subject(models="new,old")) == ("mine", "old", "new")
    with pytest.raises(InputError, match="subject: unknown model 'mien': did you mean 'mine'"):
        subject(("subject", "mien"))
    with pytest.raises(InputError, match=r"budgets\.dials: unknown numeric setting 'step': did you mean 'steps'"):
        subject(("budgets", {"nfe": 2, "dials": "step"}))
