"""The real thing, on a CUDA device: graphs, compiled code and training."""

from dataclasses import replace

import pytest
import torch
from small_methods import CASES, CONFIGS, PENALTIES, TOKENIZER, tiny_suite
from torch.utils._pytree import tree_map_only
from toy import UNCONDITIONAL, padded_prompts, toy

from harness.engine.engine import Engine
from harness.measure.audit import audit
from harness.method import Batch
from harness.nn.prompt import Prompt
from harness.train.loop import Trainer
from harness.weights.choice import untrained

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


@torch.inference_mode()
def test_a_float32_query_of_one_position_runs_where_no_kernel_covers_it():
    layout, tokens = replace(UNCONDITIONAL, packed=True), {}
    for name in ("eager", "tuned"):
        model = toy("ar", layout, width=264, heads=1)
        engine = Engine(model, name, "float32", CUDA)
        batch = Batch(Prompt(torch.empty(3, 0, dtype=torch.long, device=CUDA)), torch.Generator(CUDA).manual_seed(0))
        tokens[name] = model.sample(batch, model.settings_type()).tolist()
    assert engine.runner.routes["attend"] == {"compiled"}
    assert tokens["tuned"] == tokens["eager"]


@torch.inference_mode()
def test_the_check_against_eager_code_needs_a_few_times_the_memory_of_the_logits():
    layout = replace(UNCONDITIONAL, vocab_size=30_522, length=64)
    model = toy("ncm", layout, tokenizer=TOKENIZER | {"levels": (1, 64)})
    batch, engine = (
        Batch(Prompt(torch.empty(256, 0, dtype=torch.long, device=CUDA))),
        Engine(model, "tuned", "bfloat16", CUDA),
    )
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    audit(engine, lambda: model.sample(batch, model.settings_type(**PENALTIES)))
    assert torch.cuda.max_memory_allocated() - before < 6 * 256 * layout.length * layout.vocab_size * 2


@pytest.mark.parametrize("name", sorted(set(CONFIGS) - {"causal_lm"}))
def test_tuned_training_follows_eager_training(tmp_path, name):
    suite, losses = tiny_suite(tmp_path), {}
    task = suite.make_task()
    data = task.training_set(task.codec())
    for engine in ("eager", "tuned"):
        recipe = suite.train.model_copy(update={"engine": engine, "precision": "bfloat16"})
        model, held_out = untrained(suite, name, task.codec()).build(), torch.tensor(data.targets.astype("int64"))
        reports = Trainer(model, task, data, held_out, recipe, 0, CUDA).train("", None)
        losses[engine] = [report.figures["loss"] for report in reports]
    assert losses["tuned"] == pytest.approx(losses["eager"], rel=0.05, abs=0.01)
