"""Samplers with known costs and quality, through a whole run, on a clock that only they move."""

import random
from dataclasses import replace

import pytest
import samplers
from commands import command, measure, write_suite

from harness.runner.search.budgets import next_value
from harness.weights.checkpoint import Checkpoint, write_checkpoint
from reports.analysis.findings import findings
from reports.analysis.study import Study
from suites.tasks.sudoku.text import sudoku_codec

TASK = {"kind": "sudoku", "size": 6, "clues": 35}
CURVE = "samplers:Curve"


@pytest.fixture
def study(tmp_path, monkeypatch):
    monkeypatch.setattr("harness.workers.worker.time", samplers.Clock)

    def run(configs, settings=(), **keys):
        codec, models = sudoku_codec(6), {}
        for name, config in configs.items():
            empty = Checkpoint(CURVE, config, codec.layout, None, lambda: codec.tokenizer)
            (tmp_path / name).mkdir()
            write_checkpoint(tmp_path / name, replace(empty, tensors=empty.build().state_dict()))
            models[name] = {"method": CURVE, "weights": name, "settings": dict(settings).get(name, {})}
        keys = {"task": TASK, "samples": 100, "batch_sizes": 100} | keys
        return Study.of(measure(write_suite(tmp_path, models, **keys), tmp_path / "run"))

    return run


def test_each_budget_has_its_known_settings_and_winner(study):
    models = {
        "steep": {"per_call": 3.0, "gain": 0.15, "most": 0.6},
        "slow": {"per_call": 1.0, "gain": 0.05},
        "fixed": {"per_call": 1.0, "calls": 36},
    }
    flops = 2 * samplers.WIDTH**2  # of a call; the decoder makes one more
    budgets = {"nfe": [3, 19, 40], "flops": 4.5 * flops, "seconds": 0.095, "dials": "steps"}
    found = study(models, budgets=budgets, search=False)
    table = {
        contest.budget: (
            {model: cell["nfe"] for model, cell in contest.chosen.items() if cell["solved"] < 100},
            {cell["model"] for cell in contest.leaders},
        )
        for contest in found.contests
    }
    assert table["3 NFE"] == table["576 FLOP"] == ({"steep": 3, "slow": 3}, {"steep"})
    assert table["19 NFE"][0]["slow"] == 19 and table["19 NFE"][1] == {"slow"}
    assert table["40 NFE"][1] == {"slow", "fixed"}  # both solve every puzzle
    assert table["95.0 ms"] == ({"steep": 3, "slow": 9}, {"steep", "slow"})  # 45% each
    assert found.contests[0].absent == {"fixed": "does not fit: needs 36 NFE"}
    assert found.cells[-1]["nfe"] == 36  # never cut short
    assert "Within 3 NFE a sample, steep is best. Within 19 NFE a sample, slow is best." in findings(found)[1]


def test_settings_are_chosen_on_other_inputs_than_they_are_reported_on(study, monkeypatch):
    seen, sample = {}, samplers.Curve.sample

    def watched(model, batch, settings):
        if not batch.trace:
            seen.setdefault(settings.steps, set()).add(str(batch.prompt.tokens.tolist()))
        return sample(model, batch, settings)

    monkeypatch.setattr(samplers.Curve, "sample", watched)
    found = study({"a": {"per_call": 1.0, "gain": 0.1}}, {"a": {"steps": 2}}, budgets={"nfe": 6, "dials": "steps"})
    assert len(seen[2]) == len(seen[6]) == 2  # a batch of validation inputs, and one of test inputs
    assert found.contests[0].chosen["a"]["nfe"] == 6


def test_a_speed_up_is_against_the_cheapest_setting_that_is_as_good(study):
    models = {
        "new": {"per_call": 2.0, "calls": 4, "most": 0.8},
        "old": {"per_call": 3.0, "gain": 0.05},
        "weak": {"per_call": 1.0, "gain": 0.05, "most": 0.4},
    }
    found = study(models, {"old": {"steps": [4, 16, 32]}, "weak": {"steps": [4, 10, 20]}}, search=False)
    (own,) = found.speed_ups.values()
    matched, bound = own[:2]
    assert (matched.kind, matched.ratio.value, matched.split) == ("matched", 6.0, (4.0, 1.5))
    assert (bound.kind, bound.ratio.value, bound.rival["nfe"]) == ("bound", 1.25, 10)
    assert "at least 1.25\N{MULTIPLICATION SIGN} (1.25" in findings(found)[-1]
    assert findings(found)[-1].endswith("at 10 NFE), which never got there at the settings that ran.")


def test_a_sweep_finds_the_crossing_and_outlives_running_out_of_memory(study):
    models = {
        "wide": {"per_call": 0.0, "per_row": 1.0, "calls": 1},
        "long": {"per_call": 3.0, "calls": 2, "rows_that_fit": 20},
    }
    found = study(models, batch_sizes=[1, 4, 16, 32, 64], batches=1)
    assert found.sweeps[0].crossings == [(4, pytest.approx(6), 16)]
    assert [cell["samples"] for cell in found.cells if cell["model"] == "wide" and cell.valid] == [1, 4, 16, 32, 64]
    reasons = [cell["reason"] for cell in found.cells if cell["model"] == "long"]
    assert reasons == [None] * 3 + ["out of memory", "not run, since batch size 32 ran out of memory"]


def test_seeds_that_change_nothing_leave_the_interval_as_it_was(study, tmp_path):
    pooled = study({"a": {"per_call": 1.0, "gain": 0.5}}, seeds=3).run
    single = measure(tmp_path / "suite.yaml", tmp_path / "single", overrides=[("seeds", 1)])
    columns = ["solved", "solved_low", "solved_high", "nfe"]
    assert pooled.results.loc[0, columns].tolist() == pytest.approx(single.results.loc[0, columns].tolist())
    assert pooled.samples["seed"].value_counts().to_dict() == {0: 100, 1: 100, 2: 100}
    assert pooled.results.loc[0, ["samples", "seconds"]].tolist() == [300, 3.0]


def test_the_search_ends_on_the_largest_value_that_fits():
    rng = random.Random(0)
    for _ in range(300):
        fixed, each, limit = rng.choice([0, rng.uniform(0, 9)]), rng.uniform(0.5, 3), rng.uniform(1, 300)
        costs, value = {}, rng.choice([1, 8, 128])
        for _ in range(6):
            costs[value] = fixed + each * value
            if not (value := next_value(costs, limit)):
                break
        fitting = [value for value, cost in costs.items() if cost <= limit]
        assert max(fitting, default=0) == max(int((limit - fixed) / each), 0)


def test_a_budget_in_joules_is_refused_where_nothing_measures_them(tmp_path, monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    outcome = command("run", "demo", "--set", "budgets.joules=1", "--out", tmp_path)
    assert outcome.status == 2 and "only a GPU measures joules" in outcome.error
