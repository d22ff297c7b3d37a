"""`compare` on real runs of samplers with planted faults. Times come from a clock that only the samplers move."""

import json
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest
import samplers
from commands import command, measure, write_suite

import harness
from harness.errors import InputError
from harness.gate.comparison import compare_runs
from harness.store.folder import read_run
from harness.weights.checkpoint import Checkpoint, write_checkpoint
from suites.tasks.sudoku import task as sudoku
from suites.tasks.sudoku.text import sudoku_codec

CURVE = "samplers:Curve"
PUZZLES = cache(sudoku.generated)


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sudoku, "generated", PUZZLES)
    monkeypatch.setattr("harness.workers.worker.time", samplers.Clock)
    monkeypatch.setattr("harness.measure.calibration.Calibration.seconds", lambda _: 1.0)

    def make(name, keys=(), **config):
        codec, config = sudoku_codec(6), {"per_call": 1.0, "calls": 4, "most": 0.9} | config
        empty = Checkpoint(CURVE, config, codec.layout, None, lambda: codec.tokenizer)
        Path(f"weights-{name}").mkdir()
        write_checkpoint(Path(f"weights-{name}"), replace(empty, tensors=empty.build().state_dict()))
        usual = {"task": {"kind": "sudoku", "size": 6, "clues": 35}, "samples": 200, "batch_sizes": 100}
        models = {"a": {"method": CURVE, "weights": f"weights-{name}"}}
        measure(write_suite(tmp_path, **usual | {"models": models} | dict(keys)), Path(name))
        return name

    return make


def findings(base, new):
    measures = harness.compare(base, new).measures
    return measures[measures["verdict"] != "unchanged"].set_index("measure")["verdict"].to_dict()


def test_the_same_sampler_is_unchanged(run):
    outcome = command("compare", run("base"), run("new"), "--strict")
    assert outcome.status == 0
    assert "No output changed." in outcome.out and "Verdict: unchanged" in outcome.out


def test_time_needs_the_size_that_the_base_suite_sets(run):
    slower = run("slower", {"thresholds": {"seconds": 9}}, per_call=1.2)
    assert findings(run("base"), slower) == {"seconds": "regressed"}
    assert findings(run("lax", {"thresholds": {"seconds": 0.25}}), slower) == {}
    assert findings(slower, "base") == {}


def test_a_slower_machine_is_inconclusive(run, monkeypatch):
    base = run("base")
    monkeypatch.setattr("harness.measure.calibration.Calibration.seconds", lambda _: 1.3)
    assert findings(base, run("new", per_call=1.3)) == {"seconds": "inconclusive"}
    assert [command("compare", base, "new", *flag).status for flag in ([], ["--strict"], ["--bisect"])] == [0, 1, 125]


def test_one_extra_call_is_a_regression_even_if_it_costs_no_time(run):
    assert findings(run("base"), run("new", calls=5, per_call=0.8)) == {"nfe": "regressed", "flops": "regressed"}


def test_faster_but_five_points_worse_is_a_regression_that_shows_its_first_output(run):
    outcome = command("compare", run("base"), run("new", per_call=0.5, most=0.85), "--json")
    found = json.loads(outcome.out)
    assert (outcome.status, found["verdict"]) == (1, "regressed")
    assert {row["measure"]: row["verdict"] for row in found["measures"]} == {
        **{"seconds": "improved", "nfe": "unchanged", "flops": "unchanged"},
        **{"solved": "regressed", "entropy": "unchanged"},
    }
    (first,) = found["outputs"]
    assert first["new"] == first["input"] != first["base"]
    assert "| a, batch 100 | Solved % |" in command("compare", "base", "new", "--markdown").out


def test_a_collapse_of_entropy_is_caught_where_the_score_cannot_fall(run, monkeypatch):
    base, sample = run("base", most=0), samplers.Curve.sample
    monkeypatch.setattr(samplers.Curve, "sample", lambda *given: sample(*given).clamp(max=2))
    assert findings(base, run("new", most=0)) == {"entropy": "regressed"}


def test_a_missing_or_failed_cell_exits_1(run):
    idle = {"method": CURVE, "weights": "weights-base"}
    models = {"a": idle, "b": idle}
    base = run("base", {"models": models})
    assert "b, batch 100: missing" in command("compare", base, run("short", {"models": {"a": idle}})).out
    broken = run("broken", {"models": models | {"b": {"method": CURVE, "weights": "weights-broken"}}}, rows_that_fit=1)
    assert "b, batch 100: failed: out of memory" in command("compare", base, broken).out
    assert command("compare", "short", "broken").status == 1
    assert command("compare", "broken", "broken").status == 0
    assert [command("compare", base, each).status for each in ("short", "broken")] == [1, 1]


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"samples": 100}, "samples (200, then 100)"),
        ({"seed": 1}, "seed (0, then 1)"),
        ({"precision": "bfloat16"}, "precision (float32, then bfloat16)"),
        ({"batch_sizes": 50}, "batch sizes differ"),
        ({"split": "validation"}, "data ("),
    ],
)
def test_runs_on_other_terms_exit_2_and_name_the_difference(run, keys, cause):
    outcome = command("compare", run("base"), run("new", keys))
    assert outcome.status == 2 and cause in outcome.error


def test_real_text_must_be_the_same_only_where_both_runs_hashed_it(run):
    base = read_run(Path(run("base")))
    base.info["task"]["conditional"] = False
    new = replace(base, info=base.info | {"task": base.info["task"] | {"data_hash": "another"}})
    with pytest.raises(InputError, match="differ in data"):
        compare_runs(base, new)
    del base.info["cell_settings"]
    assert compare_runs(base, new).verdict == "unchanged"


def test_other_hardware_exits_2(run, monkeypatch):
    base = run("base")
    monkeypatch.setattr("harness.workers.worker.device_name", lambda _: "NVIDIA H100")
    assert "then NVIDIA H100" in command("compare", base, run("new")).error


def test_a_gross_slowdown_exits_1_even_from_one_repeat(run, monkeypatch):
    base = run("base", {"repeats": 1})
    assert command("compare", base, run("slow", {"repeats": 1}, per_call=2.0)).status == 1
    monkeypatch.setattr("harness.measure.calibration.Calibration.seconds", lambda _: 2.0)
    assert findings(base, run("slow-machine", {"repeats": 1}, per_call=2.0)) == {"seconds": "inconclusive"}


def altered(name, **columns):
    run = read_run(Path(name))
    return replace(run, results=run.results.assign(**columns))


def test_a_broken_rule_excuses_a_small_slowdown_but_not_a_gross_one(run):
    base, broken = read_run(Path(run("base"))), {"status": "invalid", "reason": "recompiled while timed"}
    assert compare_runs(base, altered(run("a", per_call=1.5), **broken)).verdict == "inconclusive"
    assert compare_runs(base, altered(run("b", per_call=5.0), **broken)).verdict == "regressed"


def test_a_better_score_by_collapse_is_a_regression(run):
    base, better = read_run(Path(run("base"))), run("new", most=1.0)
    assert harness.compare("base", better).verdict == "improved"
    assert compare_runs(base, altered(better, warning="Possible collapse.")).verdict == "regressed"


class EightSteps(samplers.CurveSettings):
    steps: int = 8


@pytest.mark.parametrize(
    ("settings", "nfe"), [({"steps": 1}, [(1, 1)]), ({"steps": [1, 8]}, [(1, 1), (8, 8)]), ({}, [(1, 8)])]
)
def test_cells_match_on_resolved_settings_when_a_default_changes(run, monkeypatch, settings, nfe):
    keys = {"models": {"a": {"method": CURVE, "weights": "weights-base", "settings": settings}}, "repeats": 1}
    base = read_run(Path(run("base", keys, calls=0)))
    monkeypatch.setattr(samplers.Curve, "settings_type", EightSteps)
    new = read_run(Path(run("new", keys)))
    without_defaults = [replace(each, info=each.info.copy()) for each in (base, new)]
    for each in without_defaults:
        del each.info["cell_settings"]
    for runs in (base, new), without_defaults:
        measures = compare_runs(*runs).measures
        assert "status" not in set(measures["measure"])
        assert list(measures.query("measure == 'nfe'")[["base", "new"]].itertuples(index=False, name=None)) == nfe


def test_a_suite_may_state_the_old_default_but_not_drop_it(run, monkeypatch):
    def models(steps):
        return {"models": {"a": {"method": CURVE, "weights": "weights-one", "settings": steps}}}

    one, both = run("one", models({}), calls=0), run("both", models({"steps": [1, 8]}))
    monkeypatch.setattr(samplers.Curve, "settings_type", EightSteps)
    assert findings(one, run("pinned", models({"steps": 1}))) == {}
    assert "a steps=1, batch 100: missing" in command("compare", both, run("eight", models({}))).out
