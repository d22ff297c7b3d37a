"""The measurement rules, on samplers whose true cost is known."""

import gzip
import json

import pytest
import torch
from commands import SUDOKU, measure, scripted, write_suite
from samplers import WIDTH

from harness.runner.plan import make_plan
from harness.suite.file import load_suite
from harness.workers.in_process import InProcessHandle
from harness.workers.placement import worker_setups
from harness.workers.worker import Worker

PRODUCT_FLOPS = 2 * WIDTH * WIDTH
TINY = {"depth": 1, "width": 16, "heads": 2}


def results(tmp_path, models, **keys):
    return measure(write_suite(tmp_path, models, **keys), tmp_path / "run").results.set_index("model")


def test_a_sampler_that_makes_extra_calls_is_counted_for_them(tmp_path):
    found = results(tmp_path, {"a": scripted(calls=3), "b": scripted(calls=4), "c": scripted(calls=3, candidates=2)})
    assert found["nfe"].tolist() == [3, 4, 6]
    assert found["flops"].tolist() == [4 * PRODUCT_FLOPS, 5 * PRODUCT_FLOPS, 8 * PRODUCT_FLOPS]
    assert [json.loads(each) for each in found["other_calls"]] == [{"decoder": 1}, {"decoder": 1}, {"decoder": 2}]
    assert set(found["status"]) == {"ok"}
    assert found[["joules", "watts", "solved", "entropy"]].isna().all().all() or torch.cuda.is_available()


def test_each_method_counts_the_calls_that_its_algorithm_needs(tmp_path):
    tokenizer = {"levels": [1, 6, 36], "latent_width": 16, "codebook_size": 8, "decoder_heads": 2}
    models = {
        "ncm": {"config": {"tokenizer": tokenizer}, "settings": {"guidance": [0, 1]}},
        "ar": {},
        "mdlm": {"settings": {"steps": 5, "order": "confidence", "guidance": [0, 1]}},
        "duo": {"settings": {"steps": 5}},
    }
    found = results(tmp_path, {name: each | {"weights": "random"} for name, each in models.items()}, network=TINY)
    assert found["nfe"].tolist() == [3, 6, 36, 5, 10, 6]


def test_a_known_delay_is_timed_right(tmp_path, monkeypatch):
    """The clock moves only when the sampler sleeps, so the answer is exact: three batches, without the warm-up."""
    now = [0.0]
    monkeypatch.setattr("time.perf_counter", lambda: now[0])
    monkeypatch.setattr("time.sleep", lambda seconds: now.__setitem__(0, now[0] + seconds))
    found = results(tmp_path, {"quick": scripted(delay=0.5), "slow": scripted(delay=2.0)})
    assert found["seconds"].tolist() == found["seconds_high"].tolist() == pytest.approx([1.5, 6.0])


def test_the_real_clock_covers_a_real_delay(tmp_path):
    run = measure(write_suite(tmp_path, {"slow": scripted(delay=0.02)}), tmp_path / "run")
    assert len(run.timings) == 2
    assert run.timings["seconds"].min() >= 3 * 0.02


def test_repeats_are_interleaved_after_every_cell_is_warm(tmp_path, monkeypatch):
    order, call = [], InProcessHandle.call

    def spy(handle, method, *arguments, limit=None):
        order.extend([arguments[0]] if method is Worker.time else ["warm"] * (method is Worker.prepare))
        return call(handle, method, *arguments)

    monkeypatch.setattr(InProcessHandle, "call", spy)
    results(tmp_path, {"a": scripted(calls=[1, 2, 3])}, repeats=3)
    assert order == ["warm"] * 3 + [0, 1, 2, 2, 1, 0, 0, 1, 2]


def test_outputs_follow_the_seed_and_not_the_other_cells(tmp_path):
    suite = write_suite(tmp_path, {"first": scripted(calls=2), "second": scripted()})

    def outputs(name, **options):
        return measure(suite, tmp_path / name, **options).samples.query("model == 'second'")["output"].tolist()

    together = outputs("together")
    assert len(set(together)) == 10
    assert outputs("alone", models="second") == together != outputs("reseeded", overrides=[("seed", 1)])


def test_a_faulty_sampler_fails_or_spoils_only_its_own_cell(tmp_path):
    faults = {fault: scripted(fault=fault) for fault in ("raise", "nan", "unseeded")}
    found = results(tmp_path, faults | {"unmarked": scripted("Unmarked"), "sound": scripted()})
    assert found["status"].tolist() == ["failed", "failed", "invalid", "invalid", "ok"]
    for reason, cause in zip(found["reason"], ["planted", "NaN", "outputs differed", "NFE is unknown"], strict=False):
        assert cause in reason
    assert found["seconds"].isna().tolist() == [True, True, False, False, False]


def test_tuned_counts_as_eager_does_and_fails_a_network_that_disagrees_with_it(tmp_path):
    found = results(tmp_path, {"sound": scripted(calls=3), "wrong": scripted("MiscompiledNetwork")}, engine="tuned")
    assert found.loc["sound", ["status", "nfe", "flops"]].tolist() == ["ok", 3, 4 * PRODUCT_FLOPS]
    assert found.loc["sound", "compile_seconds"] > 0
    assert found.loc["wrong", "status"] == "failed"
    assert "differs from eager by 100" in found.loc["wrong", "reason"]


def test_a_compilation_on_the_clock_makes_a_timing_invalid(tmp_path):
    plan = make_plan(load_suite(str(write_suite(tmp_path, {"a": scripted()}, engine="tuned"))))
    worker = Worker(worker_setups(plan.suite, local=True)[0])
    worker.load("a", plan.models["a"], plan.workloads["a"])
    worker.prepare(plan.cells[0])
    assert worker.time(0).problems == []
    if not torch.cuda.is_available():  # a graph, once captured, no longer needs the compiler's cache
        torch.compiler.reset()
        assert worker.time(0).problems == ["recompiled while timed"]


def test_unequal_decoding_tricks_are_noted(tmp_path):
    models = {"ar": {"settings": {"adjacency_penalty": [0, 1]}}, "mdlm": {"settings": {"steps": 1}}}
    suite = write_suite(tmp_path, {name: each | {"weights": "random"} for name, each in models.items()}, network=TINY)
    assert measure(suite, tmp_path / "run").info["notes"] == ["Cells with repetition penalties: ar. None: mdlm."]


def test_a_model_with_a_task_of_its_own_is_timed_on_it_against_the_ceiling(tmp_path, monkeypatch):
    monkeypatch.setattr("harness.measure.ceiling._READINGS", 1)
    own = scripted() | {"task": {"kind": "synthetic", "vocab_size": 300, "length": 5}}
    suite = write_suite(tmp_path, {"boards": scripted(), "words": own}, task=SUDOKU, ceiling=True, repeats=1)
    run = measure(suite, tmp_path / "run")
    assert run.results["task"].tolist() == ["suite", "words"]
    assert set(run.samples.query("model == 'words'")["input"]) == {""}
    row = run.results.iloc[0]
    assert row["ceiling_share"] == pytest.approx(100 * 10 * 2 * PRODUCT_FLOPS / row["seconds"] / row["ceiling"])


def test_a_profile_books_each_call_to_its_part_and_a_delay_to_the_host(tmp_path):
    run = measure(write_suite(tmp_path, {"a": scripted(calls=2, delay=0.05)}), tmp_path / "run", profile=True)
    split = run.info["profiles"]["0"]
    assert list(split) == ["step 1", "step 2", "decoder", "host"]
    assert split["host"] >= 0.05
    trace = json.loads(gzip.decompress((tmp_path / "run/traces/cell-0.json.gz").read_bytes()))
    assert {"part: step 2", "aten::mm"} <= {event["name"] for event in trace["traceEvents"]}
