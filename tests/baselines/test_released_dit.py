"""Released MDLM and DUO checkpoints: files written in their layout, and the outputs of the authors' code."""

import json
from argparse import Namespace
from collections import defaultdict

import pytest
import torch
import torch.nn.functional as F
from released_arithmetic import dit_logits
from released_layouts import DIT_CONFIG, dit_tensors
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, models

from baselines.duo import full_posterior, nelbo, step_chances
from harness.data.text import Codec, Layout
from harness.engine.engine import Engine
from harness.errors import InputError
from harness.method import Batch
from harness.nn.prompt import Prompt
from harness.system.device import default_device
from harness.weights import hub
from harness.weights.opening import open_checkpoint

FREQUENCIES = "backbone.rotary_emb.inv_freq"
TOKENS, SIGMA = torch.arange(60).view(3, 20) * 7 % 40, torch.tensor([0.1, 0.9, 4.0])


@pytest.fixture
def expected(shared):
    return load_file(shared / "fixtures/dit/expected.safetensors")


@pytest.fixture
def weights():
    return dit_tensors()


@pytest.fixture
def write(tmp_path, weights):
    def make(tensors=weights, **options):
        (tmp_path / "config.json").write_text(json.dumps(DIT_CONFIG | options))
        if tensors:
            save_file(tensors, tmp_path / "model.safetensors")
        return tmp_path

    return make


def load(folder, method=None):
    return open_checkpoint(str(folder), method, None)


@torch.no_grad()
def logits(folder, method, tokens, sigma=None):
    backbone = load(folder, method).build().backbone
    return backbone.logits(backbone.hidden(tokens, sigma=sigma))


def assert_matches(ours, theirs):
    torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-4)


def plain_logits(weights, sigma=SIGMA):
    return dit_logits(weights, DIT_CONFIG["n_heads"], TOKENS, sigma)


def test_a_written_checkpoint_gives_the_logits_of_its_tensors(write, weights):
    assert_matches(logits(write(), "duo", TOKENS, SIGMA), plain_logits(weights))
    assert_matches(logits(write(), "mdlm", TOKENS), plain_logits(weights, 0 * SIGMA))


def test_a_subclass_opens_the_released_weights_of_its_base(write, weights, tmp_path):
    (tmp_path / "mine.py").write_text("from baselines.duo import DUO\nclass Mine(DUO): pass\n")
    method = f"{tmp_path / 'mine.py'}:Mine"
    assert type(load(write(), method).build()).__name__ == "Mine"
    assert_matches(logits(write(), method, TOKENS, SIGMA), plain_logits(weights))


def test_the_plain_arithmetic_and_the_written_layout_are_the_authors(shared, expected, weights):
    theirs = load_file(shared / "fixtures/dit/model.safetensors")
    assert_matches(dit_logits(theirs, 3, expected["noisy"], expected["sigma"]), expected["logits"])
    assert {name: each.shape for name, each in weights.items()} == {name: each.shape for name, each in theirs.items()}


def test_mdlm_matches(shared, expected):
    assert_matches(logits(shared / "fixtures/dit", "mdlm", expected["noisy"]), expected["logits_sigma_zero"])


def test_duo_matches_with_its_loss_and_posterior(shared, expected):
    noisy, alpha_t, alpha_s = expected["noisy"], expected["alpha_t"][:, None], expected["alpha_s"][:, None]
    ours = logits(shared / "fixtures/dit", "duo", noisy, expected["sigma"])
    assert_matches(ours, expected["logits"])
    assert_matches(nelbo(ours, expected["clean"], noisy, alpha_t), expected["nelbo"])
    predicted, in_place = ours.double().softmax(-1), F.one_hot(noisy, 40)
    stay, redraw, uniform = step_chances((predicted * in_place).sum(-1), alpha_t, alpha_s, 40).split(1, dim=-1)
    assert_matches(stay * in_place + redraw * predicted + uniform / 40, expected["posterior"])
    assert_matches(full_posterior(predicted, noisy, alpha_t[..., None], alpha_s[..., None]), expected["posterior"])


@pytest.mark.parametrize(("method", "drawn"), [("mdlm", False), ("duo", True)])
def test_only_mdlm_keeps_the_last_id_as_its_mask(write, weights, method, drawn):
    weights["backbone.output_layer.linear.bias"][39] = 100
    model = load(write(), method).build()
    with torch.no_grad():
        tokens = model.sample(Batch(Prompt(torch.empty(3, 0, dtype=torch.long))), model.settings_type(steps=4))
    assert tokens.shape == (3, 20)
    assert (tokens == 39).any() == drawn


def test_the_config_names_the_method_or_the_user_must(write):
    with pytest.raises(InputError, match="mdlm or duo"):
        load(write())
    assert load(write(model_type="DUO", causal=False, auto_map={"AutoConfig": "config.Config"})).method == "duo"
    assert load(write(model_type="mdlm", time_conditioning=False)).method == "mdlm"
    with pytest.raises(InputError, match="method mdlm, not duo"):
        load(write(model_type="mdlm"), "duo")


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"causal": True}, "causal"),
        ({"time_conditioning": True}, "time_conditioning"),
        ({"block_size": 4}, "block_size"),
        ({"n_heads": 4}, "inv_freq"),
        ({"n_blocks": 1}, "unexpected tensors: backbone.blocks.1"),
        ({"n_blocks": 3}, "missing tensors: backbone.blocks.2"),
        ({"vocab_size": 41}, "vocab_embed"),
    ],
)
def test_what_does_not_fit_is_refused_by_name(write, options, named):
    with pytest.raises(InputError, match=named):
        load(write(**options), "mdlm")


def test_another_rotary_base_is_refused(write, weights):
    with pytest.raises(InputError, match="inv_freq"):
        load(write(weights | {FREQUENCIES: weights[FREQUENCIES] ** 1.25}), "duo")


def test_a_truncated_file_is_named(write):
    path = write() / "model.safetensors"
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(InputError, match=r"model\.safetensors: truncated"):
        load(path.parent, "duo")


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_a_training_file_gives_its_averages_and_runs_no_code(write, weights):
    folder = write(None)
    latest = {name: each if name == FREQUENCIES else each + 1 for name, each in weights.items()}
    averages = [each for name, each in weights.items() if name != FREQUENCIES]
    settings = Namespace(cache=defaultdict(dict, now={}), hook=Touch(folder / "ran"))
    stored = {"state_dict": latest, "ema": {"shadow_params": averages}, "hyper_parameters": settings}
    torch.save(stored, folder / "last.ckpt")
    assert_matches(logits(folder, "duo", TOKENS, SIGMA), plain_logits(weights))
    assert not (folder / "ran").exists()
    torch.save(stored | {"ema": {"shadow_params": averages[1:]}}, folder / "last.ckpt")
    with pytest.raises(InputError, match="shadow_params"):
        load(folder, "duo")


def test_a_training_file_needs_no_config(tmp_path, weights):
    torch.save({"state_dict": weights}, tmp_path / "lm1b_duo.ckpt")
    with pytest.raises(InputError, match="how long"):
        load(tmp_path, "duo")
    checkpoint = open_checkpoint(str(tmp_path), "duo", lambda: Codec(Tokenizer(models.BPE()), Layout(40, 0, 20)))
    backbone = checkpoint.build().backbone
    assert_matches(backbone.logits(backbone.hidden(TOKENS, sigma=SIGMA)), plain_logits(weights))
    assert checkpoint.layout.length == 20
    torch.save({"state_dict": {"other.weight": torch.ones(1)}}, tmp_path / "lm1b_duo.ckpt")
    with pytest.raises(InputError, match="missing tensors"):
        load(tmp_path, "duo")


@torch.no_grad()
def test_a_released_student_samples_as_that_duo_does_and_counts_no_teacher(write):
    student, plain = (load(write(model_type="DUO"), method) for method in ("distilled_duo", "duo"))

    def sampled(checkpoint, **settings):
        model = checkpoint.build()
        batch = Batch(Prompt(torch.empty(3, 0, dtype=torch.long)), torch.Generator().manual_seed(0))
        return model.sample(batch, model.settings_type(steps=4, **settings))

    assert torch.equal(sampled(student), sampled(plain))
    assert student.count_parameters() == plain.count_parameters()
    with pytest.raises(InputError, match="no teacher"):
        sampled(student, distilled=False)


def test_a_tokenizer_in_the_folder_gives_the_text_and_the_mask(write):
    folder = write()
    with pytest.raises(InputError, match=r"tokenizer\.json"):
        load(folder, "mdlm").codec()
    words = {"[MASK]" if index == 7 else f"w{index}": index for index in range(40)}
    Tokenizer(models.WordLevel(words, "w0")).save(str(folder / "tokenizer.json"))
    checkpoint = load(folder, "mdlm")
    assert checkpoint.build().mask_id == 7
    assert checkpoint.codec().decode([[1, 39]]) == ["w1 w39"]


@pytest.mark.parametrize(
    ("size", "mask_id", "name", "ids", "text"),
    [
        (50258, 50257, "gpt2", [50256, 15496, 50257], "<|endoftext|>Hello[PAD]"),
        (30522, 103, "bert-base-uncased", [101, 2009, 1005, 1055], "[CLS] it's"),
    ],
)
def test_the_vocabulary_size_tells_the_released_tokenizer(write, weights, size, mask_id, name, ids, text):
    try:
        hub.download(name, ["tokenizer.json"])
    except InputError as error:
        pytest.skip(f"the hub is out of reach: {error}")
    wide = {key: torch.zeros(size, *each.shape[1:]) for key, each in weights.items() if len(each) == 40}
    checkpoint = load(write(weights | wide, vocab_size=size), "mdlm")
    codec = checkpoint.codec()
    assert checkpoint.config["mask_id"] == mask_id
    assert codec.decode(codec.trim([ids])) == [text]


@pytest.mark.slow
@torch.inference_mode()
def test_the_tuned_engine_gives_the_fixtures_logits(shared, expected):
    model, device = load(shared / "fixtures/dit", "duo").build(), default_device()
    Engine(model, "tuned", "float32", device)
    hidden = model.backbone.hidden(expected["noisy"].to(device), None, expected["sigma"].to(device))
    assert_matches(model.backbone.logits(hidden).cpu(), expected["logits"])
