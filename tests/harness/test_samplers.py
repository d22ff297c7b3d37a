"""Samplers that are written apart from weights."""

import json
from pathlib import Path

import pytest
import torch
from commands import SAMPLERS, SUDOKU, command, measure, write_suite
from toy import PADDED, padded_prompts, sample, seeded, toy

from harness.engine.engine import Engine
from harness.method import Batch, CausalModel, Sampler, Settings
from harness.nn.prompt import Guidance
from harness.runner.plan import make_plan
from harness.suite import registry
from harness.suite.file import load_suite
from harness.weights.opening import open_checkpoint
from harness.workers.networks import Networks

ROOT = Path(__file__).parents[2]
DEMO = ROOT / "suites/weights/demo"
THRESHOLD = f"{ROOT / 'examples/threshold.py'}:Threshold"
TASK = SUDOKU | {"name": "sudoku-6x6", "clues": 18}
CPU = torch.device("cpu")


def model(weights="mdlm", method=THRESHOLD, **settings):
    return {"method": method, "weights": str(DEMO / weights), "settings": {"temperature": 0} | settings}


def test_the_example_is_the_documented_one_and_fits_in_25_lines():
    source = (ROOT / "examples/threshold.py").read_text()
    assert len(source.splitlines()) <= 25
    assert source in (ROOT / "docs/samplers.md").read_text("utf-8")


@pytest.mark.parametrize("method", ["mdlm", "masked_lm"])
def test_the_example_gives_the_built_in_samplers_tokens_on_any_masked_denoiser(method):
    network = toy(method, PADDED, position_table=True)
    settings = {"threshold": 0.3, "guidance": 0.5}
    expected = sample(network, padded_prompts(), **settings)
    assert torch.equal(sample(registry.resolve("method", THRESHOLD)(network), padded_prompts(), **settings), expected)


class Greedy(Sampler):
    network: CausalModel

    def sample(self, batch, settings):
        guidance = Guidance(settings.guidance)
        state = self.network.begin(batch.prompt, guidance)
        tokens = batch.prompt.tokens.new_zeros(len(batch), self.layout.length)
        for step in range(self.layout.length):
            tokens[:, step] = self.network.next_logits(state, tokens, step, guidance).argmax(-1)
        return tokens


def test_a_sampler_runs_over_a_causal_model():
    network, settings = toy("ar", PADDED), Settings(temperature=0, guidance=1)
    expected = sample(network, padded_prompts(), reference_lengths=torch.tensor([6] * 3), **settings.model_dump())
    assert torch.equal(Greedy(network).sample(Batch(padded_prompts(), seeded()), settings), expected)


def test_a_threshold_beats_fixed_steps_on_the_demos_weights(tmp_path):
    fixed = {"weights": str(DEMO / "mdlm"), "settings": {"temperature": 0, "order": "confidence", "steps": 2}}
    cached = fixed | {"settings": {"temperature": 0, "threshold": 0.5, "cache": "dual"}}
    models = {"own": model(threshold=0.99), "fixed": fixed, "cached": cached}
    suite = write_suite(tmp_path, models, task=TASK, samples=12, batch_sizes=[1], repeats=1, search=False)
    results = measure(suite, tmp_path / "run").results
    own, fixed = (results.query(f"model == '{name}'").iloc[0] for name in ("own", "fixed"))
    assert set(results["status"]) == {"ok"}
    assert 1 < own["nfe"] < fixed["nfe"] and own["solved"] >= fixed["solved"]
    notes = json.loads((tmp_path / "run/run.json").read_text())["notes"]
    caveat, inequality = (note for note in notes if "approximate" in note)
    assert caveat.split()[0] == "cached"
    assert inequality == "Cells with approximate caching: cached. None: own, fixed."


def test_models_that_name_the_same_weights_hold_them_once(shared):
    for folder, other in ((DEMO / "mdlm", DEMO / "ar"), (shared / "fixtures/llada", shared / "fixtures/dream")):
        networks, held = Networks(0, CPU, torch.bfloat16), []
        for source, method in ((folder, None), (folder, THRESHOLD), (other, None)):
            Engine(built := networks.model(open_checkpoint(str(source), method, None)), "eager", "bfloat16", CPU)
            held.append({each.data_ptr() for each in built.parameters()})
        assert held[0] == held[1] and not held[0] & held[2]


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        (model("ar"), "samples from a MaskedDenoiser, and AR is not one"),
        ({"method": THRESHOLD}, "is only a sampler, so it needs the `weights`"),
        ({"method": THRESHOLD, "weights": "random"}, "is only a sampler, so it needs the `weights`"),
        (model(method="mdlm", block=7), "block 7 does not divide the length, 36"),
    ],
)
def test_what_cannot_run_is_refused_before_any_work(tmp_path, entry, cause):
    outcome = command("run", write_suite(tmp_path, {"own": entry}, task=TASK), "--dry-run")
    assert outcome.status == 2 and cause in " ".join(outcome.error.split())


def test_a_sampler_is_not_trained_and_follows_its_weights_to_the_new_folder(tmp_path):
    keys = {"task": TASK | {"train_puzzles": 8}, "network": {"depth": 1, "width": 8, "heads": 2}}
    suite = write_suite(tmp_path, {"own": model(), "mdlm": model(method=None)}, train={"positions": 64}, **keys)
    assert command("train", suite, "--out", tmp_path / "new", "--no-mlflow").status == 0
    plan = make_plan(load_suite(str(suite)), weights=tmp_path / "new")
    assert {each.checkpoint.source for each in plan.models.values()} == {str(tmp_path / "new/mdlm")}


def test_random_weights_are_those_of_the_network_that_a_model_names(tmp_path):
    suite = load_suite(str(write_suite(tmp_path, {"own": model(), "plain": model(method=None)}, task=TASK)))
    named, drawn = (make_plan(suite, weights=each).models.values() for each in (None, Path("random")))
    assert [(each.trained, each.parameters) for each in drawn] == [(False, each.parameters) for each in named]


@pytest.mark.parametrize(("method", "failed"), [(THRESHOLD, []), (f"{SAMPLERS}:Scribbler", ["unchanged weights"])])
def test_check_passes_a_sampler_unless_it_writes_to_the_weights(tmp_path, method, failed):
    suite = write_suite(tmp_path, {"own": model(method=method, threshold=0)}, task=TASK)
    lines = command("check", suite, "--engine", "eager").out.splitlines()
    assert "own: counted calls: ok" in lines
    assert [line.split(": ")[1] for line in lines if "FAILED" in line] == failed
