"""Whole runs of a tiny transformers model, which is its own judge."""

import pytest
import torch
from commands import measure, write_suite
from judges import as_texts, random_rows, save_judge

from harness.runner.plan import make_plan
from harness.store.folder import records
from harness.suite.file import load_suite
from harness.workers.executor import Setup
from harness.workers.placement import with_precision

LENGTH = 14


def write(folder, method="ar", stored=torch.float32):
    name, model = save_judge(folder / "model", "gpt2")
    model.to(stored).save_pretrained(name)
    (folder / "texts.txt").write_text("\n".join(as_texts(random_rows([LENGTH] * 100))))
    tokenizer = {"hub": name, "eos": "<eos>", "pad": "<eos>"}
    task = {"kind": "texts", "data": "texts.txt", "tokenizer": tokenizer, "length": LENGTH, "judge": name}
    models = {"own": {"method": method, "weights": name, "settings": {"temperature": [0, 100]}}}
    return write_suite(folder, models, task=task, samples=8, repeats=1, precision="auto")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """On a CPU that has bfloat16 instructions."""
    folder = tmp_path_factory.mktemp("pretrained")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True)
        patch.setattr(torch.cuda, "is_available", lambda: False)
        return measure(write(folder), folder / "run")


def test_identical_outputs_are_flagged(run):
    greedy, drawn = records(run.results)
    assert greedy["duplication"] == 87.5 and "duplication" in greedy["warning"]
    assert "duplication" not in (drawn["warning"] or "")


def test_outputs_that_never_end_are_counted(run):
    unended = sum(len(text.split()) == LENGTH for text in run.samples.query("cell == 1")["output"])
    assert 0 < run.results["truncated_outputs"][1] == unended < 8


def test_weights_stored_in_float32_are_scored_in_float32(run):
    assert set(run.results["precision"]) == {"float32"}


@pytest.mark.parametrize(("stored", "on_a_cpu"), [(torch.float32, "float32"), (torch.bfloat16, "auto")])
def test_only_auto_on_a_cpu_follows_the_stored_weights(tmp_path, stored, on_a_cpu):
    plan = make_plan(load_suite(str(write(tmp_path, "causal_lm", stored))))
    for device, asked, used in [("cpu", "auto", on_a_cpu), ("cpu", "bfloat16", "bfloat16"), ("cuda", "auto", "auto")]:
        assert with_precision([Setup(device, "eager", asked, 0, 1)], plan.models)[0].precision == used
