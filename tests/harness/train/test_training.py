import io
import json
import shutil
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from rich.console import Console
from toy import SHAPE, padded_prompts, sample, seeded

from harness.errors import InputError
from harness.suite.schema import Suite
from harness.train import loop
from harness.train.batches import Batches
from harness.train.job import train_suite
from harness.train.muon import Muon
from harness.train.optimizers import Optimizers
from harness.train.schedule import TrainingSchedule
from harness.weights.checkpoint import CONFIG, PROGRESS, WEIGHTS, read_checkpoint, write_checkpoint

LENGTH, BATCH, STEPS = 8, 4, 12
TOKENIZER = {"levels": [2, 4, 8], "latent_width": 8, "codebook_size": 5, "decoder_heads": 2, "budget_share": 1 / 3}
MODELS = {"ncm": {"config": {"tokenizer": TOKENIZER}}, "ar": {}, "mdlm": {}, "duo": {"config": {"condition_width": 4}}}
WORDS = ["one", "two", "three", "four", "five", "six"]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "words.jsonl"
    rows = ({"source": f"{first} {second}", "text": f"{second} {first}"} for first in WORDS for second in WORDS)
    path.write_text("\n".join(map(json.dumps, rows)))
    return str(path)


def make_suite(data, models=tuple(MODELS), conditional=True, **recipe):
    kind = {"kind": "pairs", "source": "source", "target": "text", "prompt_length": 12}
    task = (kind if conditional else {"kind": "texts"}) | {"data": data, "tokenizer": {"bpe": 258}, "length": LENGTH}
    recipe = {
        "positions": STEPS * BATCH * LENGTH,
        "batch_size": BATCH,
        "optimizer": "muon",
        "learning_rate": 0.01,
        "warmup_steps": 2,
        "prompt_dropout": 0.2 if conditional else 0,
        "precision": "float32",
        "engine": "eager",
        "stages": {"tokenizer": {"batch_size": 2 * BATCH}},
    } | recipe
    network, models = SHAPE | {"depth": 1, "dropout": 0.1}, {name: MODELS[name] for name in models}
    return Suite(name="words", task=task, network=network, train=recipe, models=models)


def train(suite, out):
    """The target rows of every batch that training drew."""
    seen, at = [], Batches.at

    def watched(batches, step, device):
        prompt, targets = at(batches, step, device)
        seen.append(targets)
        return prompt, targets

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Batches, "at", watched)
        train_suite(suite, out, Console(file=io.StringIO()), mlflow=False)
    return seen


@pytest.fixture(scope="module")
def unbroken(data, tmp_path_factory):
    """The folder of all four models, and the batches of each."""
    out = tmp_path_factory.mktemp("unbroken")
    return out, {name: train(make_suite(data, [name]), out) for name in MODELS}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_muon_takes_the_steps_of_torchs_own(dtype):
    random = seeded()
    start = [torch.randn(shape, generator=random) for shape in [(8, 24), (24, 8), (8, 24), (16, 16)]]
    ours, theirs = ([torch.nn.Parameter(each.clone()) for each in start] for _ in range(2))
    optimizers = (
        Muon(ours, 0.1, dtype),
        torch.optim.Muon(theirs, lr=0.05, weight_decay=0.1, adjust_lr_fn="match_rms_adamw"),
    )
    optimizers[0].param_groups[0]["lr"] = 0.05
    for _ in range(4):
        for own, other in zip(ours, theirs, strict=True):
            own.grad = torch.randn(own.shape, generator=random)
            other.grad = own.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    for before, own, other in zip(start, ours, theirs, strict=True):
        assert (own - other).norm() < 0.03 * (other - before).norm()  # torch's rounds to bfloat16


def test_every_model_trains_on_the_same_number_of_positions(unbroken):
    out, batches = unbroken
    for name, seen in batches.items():
        recorded = read_checkpoint(out / name).training["positions"]
        assert sum(targets.numel() for targets in seen) == recorded == STEPS * BATCH * LENGTH
    assert [len(targets) for targets in batches["ncm"]] == [2 * BATCH] * 2 + [BATCH] * 8


def test_models_of_one_stage_see_the_same_rows_in_the_same_order(unbroken):
    ar, mdlm, duo = (torch.cat(unbroken[1][name]) for name in ("ar", "mdlm", "duo"))
    assert torch.equal(ar, mdlm)
    assert torch.equal(ar, duo)


@pytest.mark.parametrize(("name", "killed_at"), [("ncm", 1), ("ncm", 2), ("ncm", 7), ("ar", 9), ("duo", 5)])
def test_a_resumed_run_ends_with_the_weights_of_an_unbroken_one(data, unbroken, tmp_path, monkeypatch, name, killed_at):
    """NCM is stopped in its first stage, between its stages, and in its second."""
    for constant, value in {"LOG_EVERY_STEPS": 1, "SAVE_EVERY_SECONDS": -1.0, "_SAVING_SHARE": -1.0}.items():
        monkeypatch.setattr(loop, constant, value)  # saves after every step
    suite, steps, step = make_suite(data, [name]), [], Optimizers.step

    def killed(optimizers, number):
        step(optimizers, number)
        steps.append(number)
        if len(steps) == killed_at + 1:
            raise KeyboardInterrupt

    monkeypatch.setattr(Optimizers, "step", killed)
    with pytest.raises(KeyboardInterrupt):
        train(suite, tmp_path)
    assert not (tmp_path / name / CONFIG).exists()
    out, batches = unbroken
    assert len(train(suite, tmp_path)) == len(batches[name]) - killed_at
    resumed, expected = read_checkpoint(tmp_path / name), read_checkpoint(out / name)
    torch.testing.assert_close(resumed.tensors, expected.tensors, rtol=0, atol=0)
    assert [resumed.training[key] - expected.training[key] for key in ("positions", "flops")] == [0, 0]
    assert not (tmp_path / name / PROGRESS).exists()


def test_a_finished_model_is_kept_and_another_recipe_never_replaces_it(data, unbroken):
    assert train(make_suite(data), unbroken[0]) == []
    assert train(make_suite(data, ["ar"], stages={"tokenizer": {"batch_size": 1}}), unbroken[0]) == []
    with pytest.raises(InputError, match=r"another config, recipe or data .*rate is 0.02, but the weights have 0.01"):
        train(make_suite(data, learning_rate=0.02), unbroken[0])


@pytest.mark.parametrize("same", [True, False])
def test_a_model_that_another_command_finishes_meanwhile_is_kept(data, unbroken, tmp_path, monkeypatch, same):
    run = TrainingSchedule.run

    def overtaken(*arguments):
        shutil.copytree(unbroken[0] / "ar", tmp_path / "ar")
        run(*arguments)

    monkeypatch.setattr(TrainingSchedule, "run", overtaken)
    if same:
        assert train(make_suite(data, ["ar"]), tmp_path) == []
    else:
        with pytest.raises(InputError, match="positions is 32, but the weights have 384"):
            train(make_suite(data, ["ar"], positions=32), tmp_path)
    assert (tmp_path / "ar" / CONFIG).read_bytes() == (unbroken[0] / "ar" / CONFIG).read_bytes()


def test_unconditional_ncm_stores_its_level0_and_token_unigrams(data, tmp_path):
    suite = make_suite(data, ["ncm"], conditional=False)
    generator_rows = torch.cat(train(suite, tmp_path)[2:])
    model, task = read_checkpoint(tmp_path / "ncm").build(), suite.make_task()
    tokens = np.ravel(task.training_set(task.codec()).targets).tolist()
    counts = Counter(tokens)
    assert model.picker.unigram.tolist() == pytest.approx([counts[token] / len(tokens) for token in range(320)])
    codes = Counter(model.tokenizer.encode(generator_rows)[0].flatten().tolist())
    assert model.generator.level0_counts.tolist() == pytest.approx([codes[code] for code in range(5)], abs=1e-6)


def test_the_tokenizer_is_frozen_while_the_generator_learns(data, tmp_path, monkeypatch):
    states, train_stage = [], loop.Trainer._train_stage

    def watched(trainer, *arguments):
        yield from train_stage(trainer, *arguments)
        states.append({name: each.clone() for name, each in trainer.model.state_dict().items()})

    monkeypatch.setattr(loop.Trainer, "_train_stage", watched)
    train(make_suite(data, ["ncm"]), tmp_path)
    first, second = states
    assert {name.partition(".")[0] for name in first if not torch.equal(first[name], second[name])} == {"generator"}


@pytest.mark.parametrize("name", MODELS)
def test_a_checkpoint_gives_back_the_model_that_was_saved(unbroken, tmp_path, name):
    trained = read_checkpoint(unbroken[0] / name)
    model = replace(trained, tensors=None).build(seed=1)  # unlike any weights that reading could start from
    write_checkpoint(tmp_path, replace(trained, tensors=model.state_dict()))
    again = read_checkpoint(tmp_path)
    assert (again.method, again.layout, again.training) == (name, model.layout, trained.training)
    assert again.codec().tokenizer.to_str() == trained.codec().tokenizer.to_str()
    prompt, settings = padded_prompts(layout=model.layout), {"steps": 2} if name in ("mdlm", "duo") else {}
    with torch.no_grad():
        saved, read, other = (sample(each, prompt, **settings) for each in (model, again.build(), trained.build()))
    assert torch.equal(read, saved)
    assert not torch.equal(other, saved)


@pytest.mark.parametrize(
    ("damage", "message"),
    [(lambda data: data[:-9], "truncated or damaged"), (lambda data: data[:-1] + bytes([data[-1] ^ 1]), "damaged, or")],
)
def test_damaged_weights_are_refused(unbroken, tmp_path, damage, message):
    write_checkpoint(tmp_path, read_checkpoint(unbroken[0] / "ar"))
    (tmp_path / WEIGHTS).write_bytes(damage((tmp_path / WEIGHTS).read_bytes()))
    with pytest.raises(InputError, match=message):
        read_checkpoint(tmp_path)


def test_variants_share_a_tokenizer_and_end_as_if_each_had_trained_it(data, unbroken, tmp_path):
    suite = make_suite(data, ["ncm"])
    variant = suite.models["ncm"].model_copy(update={"method": "ncm", "config": {"tokenizer": TOKENIZER, "depth": 2}})
    batches = train(suite.model_copy(update={"models": {"deeper": variant, **suite.models}}), tmp_path)
    assert sum(len(each) == 2 * BATCH for each in batches) == STEPS // 6  # one tokenizer's
    shared, alone = (read_checkpoint(folder / "ncm") for folder in (tmp_path, unbroken[0]))
    assert shared.digest() == alone.digest()
    assert shared.training["positions"] == alone.training["positions"]
