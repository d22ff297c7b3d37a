"""The real thing, on a CUDA device: graphs, compiled kernels, NVML and training."""

import pytest
import torch
from commands import command, measure, scripted, write_suite
from small_methods import CASES
from torch.utils._pytree import tree_map_only
from toy import padded_prompts, toy

from harness.engine.engine import Engine
from harness.method import Batch
from harness.nn.prompt import Prompt

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")]
CUDA = torch.device("cuda")


@pytest.mark.parametrize("case", CASES)
@torch.inference_mode()
def test_replayed_graphs_give_the_eager_tokens_for_new_prompts_and_noise(case):
    method, layout, config, settings = CASES[case]
    prompts = [padded_prompts(lengths)._replace(filled=10) for lengths in ((5, 1, 3), (1, 5, 3), (2, 7), (3, 5, 1))]
    if not layout.prompt_length:
        prompts = [Prompt(each.tokens[:, :0]) for each in prompts]
    tokens = {}
    for name in ("eager", "tuned"):
        model = toy(method, layout, **config)
        Engine(model, name, "float32", CUDA)
        random = torch.Generator(CUDA).manual_seed(0)
        batches = [Batch(tree_map_only(torch.Tensor, torch.Tensor.cuda, each), random) for each in prompts]
        tokens[name] = [model.sample(batch, model.settings_type(**settings)).tolist() for batch in batches]
    assert tokens["tuned"] == tokens["eager"]


def test_calls_inside_a_graph_are_counted_and_energy_is_measured(tmp_path):
    run = measure(write_suite(tmp_path, {"a": scripted(calls=3, delay=0.01)}), tmp_path / "run", profile=True)
    row = run.results.iloc[0]
    assert row[["status", "engine", "nfe"]].tolist() == ["ok", "tuned", 3]
    assert row["peak_memory"] > 0
    assert row["watts"] == pytest.approx(run.power["watts"].mean(), rel=0.25)
    assert row["joules"] == pytest.approx(row["watts"] * row["seconds"], rel=0.25)
    assert run.info["profiles"]["0"]["step 3"] > 0


def test_the_demo_keeps_its_quality_on_the_tuned_engine_in_bfloat16(tmp_path):
    results = measure("demo", tmp_path / "run", overrides=[("repeats", 2)]).results
    assert set(results["status"]) == {"ok"}
    assert results.groupby("model")["solved"].max()[["ncm", "mdlm", "duo"]].min() >= 88


@pytest.mark.parametrize("engine", ["eager", "tuned"])
def test_every_method_trains(tmp_path, engine):
    budget = ("--set", "train.positions=20000", "--engine", engine)
    assert command("train", "rivals", "--no-mlflow", "--out", tmp_path, *budget).status == 0
    assert len(list(tmp_path.glob("*/model.safetensors"))) == 9
