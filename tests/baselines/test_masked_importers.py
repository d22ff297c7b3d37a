"""The networks of LLaDA, Dream, dllm's converted models and transformers' masked LMs, against their own logits."""

import json
import shutil

import pytest
import torch
from saved_models import GROUPED, LENGTHS, PROMPTS, edit, save, save_words, task
from tokenizers import pre_tokenizers
from transformers import AutoModelForMaskedLM, AutoModelForPreTraining

from harness.errors import InputError
from harness.method import Batch, Settings
from harness.nn.prompt import make_prompt
from harness.weights.opening import open_checkpoint


def copied(shared, tmp_path, family):
    return shutil.copytree(shared / "fixtures" / family, tmp_path / family, copy_function=shutil.copyfile)


@pytest.mark.parametrize(("family", "mask_id", "eos_id"), [("llada", 125, 120), ("dream", 122, 117)])
def test_the_released_layouts_give_their_authors_logits(shared, family, mask_id, eos_id):
    folder = shared / "fixtures" / family
    checkpoint = open_checkpoint(str(folder), None, None)
    model = checkpoint.build()
    assert (checkpoint.method, model.mask_id, model.layout.eos_id) == ("masked_lm", mask_id, eos_id)
    for case in json.loads((folder / "expected.json").read_text())["logits"]:
        logits = model.backbone.logits(model.backbone.hidden(torch.tensor([case["input_ids"]])))
        torch.testing.assert_close(logits[0, case["positions"]], torch.tensor(case["values"]), atol=5e-4, rtol=0)


@pytest.mark.parametrize(
    ("family", "option"),
    [
        ("llada", {"block_type": "sequential"}),
        ("llada", {"alibi": True}),
        ("llada", {"scale_logits": True}),
        ("dream", {"hidden_act": "gelu"}),
        ("dream", {"use_mrope": True}),
    ],
)
def test_other_arithmetic_is_refused_by_name(shared, tmp_path, family, option):
    edit(copied(shared, tmp_path, family) / "config.json", **option)
    with pytest.raises(InputError, match=next(iter(option))):
        open_checkpoint(str(tmp_path / family), None, None)


def test_dreams_tokenizer_is_read_without_its_code(shared, tmp_path):
    folder = copied(shared, tmp_path, "dream")
    with pytest.raises(InputError, match=r"put the model's tokenizer\.json"):
        open_checkpoint(str(folder), None, None).codec()
    words = [*sorted(pre_tokenizers.ByteLevel.alphabet())[:94], "ab", "12"]
    (folder / "vocab.json").write_text(json.dumps({word: index for index, word in enumerate(words)}))
    (folder / "merges.txt").write_text("#version: 0.2\na b\n1 2\n")
    own_code = {"tokenizer_class": "DreamTokenizer", "auto_map": {"AutoTokenizer": ["own.DreamTokenizer", None]}}
    added = {"96": {"content": "<|endoftext|>", "special": True}, "97": {"content": "<|mask|>", "special": True}}
    (folder / "tokenizer_config.json").write_text(json.dumps(own_code | {"added_tokens_decoder": added}))
    codec = open_checkpoint(str(folder), None, task(5)).codec()
    expected = [words.index(each) for each in ("ab", "1", "2")]  # Qwen2 splits numbers into digits
    assert codec.encode_prompts(["ab12<|mask|>"]).tokens[0, :4].tolist() == [*expected, 97]
    assert codec.decode([[*expected, 97, 127]]) == ["ab12"]


@torch.inference_mode()
def assert_same_logits(folder, method, theirs):
    checkpoint = open_checkpoint(str(folder), None, task())
    model, outputs = checkpoint.build(), PROMPTS.repeat(1, 2)[:, :12].index_fill(1, torch.tensor([0, 4, 5]), 49)
    assert (checkpoint.method, model.mask_id) == (method, 49)
    ours = model.denoiser(Batch(make_prompt(PROMPTS, LENGTHS, model.layout)), Settings())(outputs)
    for row, prompt, length, output in zip(ours, PROMPTS, LENGTHS, outputs, strict=True):
        alone = theirs(torch.cat([prompt[:length], output])[None]).logits[0, length:]
        torch.testing.assert_close(row[:, :49], alone[:, :49], atol=1e-4, rtol=0)


@pytest.mark.parametrize("family", ["llama", "qwen2", "qwen3"])
def test_a_converted_model_is_its_parent_with_full_attention(tmp_path, family):
    theirs = save(tmp_path, family, head_dim=8, **GROUPED)
    theirs.config.is_causal = False
    edit(tmp_path / "config.json", model_type=f"a2d-{family}", auto_map={"AutoConfig": "own.Config"})
    save_words(tmp_path)
    with pytest.raises(InputError, match="add mask_token_id"):
        open_checkpoint(str(tmp_path), None, task())
    save_words(tmp_path, mask_token="49")
    assert_same_logits(tmp_path, "masked_lm", theirs)


@pytest.mark.parametrize(
    ("model_type", "kind", "context", "options"),
    [
        ("bert", AutoModelForPreTraining, 32, {}),
        ("roberta", AutoModelForMaskedLM, 30, {"pad_token_id": 1}),
        ("modernbert", AutoModelForMaskedLM, 32, {"local_attention": 4, "pad_token_id": 0}),
    ],
)
def test_transformers_masked_models_see_each_prompt_as_if_alone(tmp_path, model_type, kind, context, options):
    save(tmp_path, model_type, kind=kind, intermediate_size=48, **options)
    save_words(tmp_path, mask_token="49")
    assert_same_logits(tmp_path, "encoder_lm", AutoModelForMaskedLM.from_pretrained(tmp_path))
    with pytest.raises(InputError, match=f"{context} positions, but the task needs {context + 1}"):
        open_checkpoint(str(tmp_path), None, task(1, context)).count_parameters()
