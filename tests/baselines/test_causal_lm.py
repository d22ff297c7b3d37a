"""Pretrained left-to-right models, in their own network and in ours, against transformers' own sampler."""

import json
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, PreTrainedTokenizerFast

from harness.data.text import Codec, Layout
from harness.engine.engine import Engine
from harness.errors import InputError
from harness.measure.audit import audit
from harness.measure.pipeline import Pipeline, Request
from harness.method import Batch, PenalisedSettings
from harness.nn.prompt import make_prompt
from harness.weights import hub
from harness.weights.checkpoint import Checkpoint
from harness.weights.opening import open_checkpoint

GREEDY, CPU = PenalisedSettings(temperature=0), torch.device("cpu")
SIZES = {"vocab_size": 50, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
GROUPED = {"intermediate_size": 48, "num_key_value_heads": 2}
PROMPTS = torch.randint(3, 50, (3, 8), generator=torch.Generator().manual_seed(0))
LENGTHS = torch.tensor([8, 1, 5])


def save(folder, model_type, **options):
    torch.manual_seed(0)
    common = {"max_position_embeddings": 32, "eos_token_id": 1, "bos_token_id": 2, "initializer_range": 0.3}
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(model_type, **SIZES | common | options))
    model.save_pretrained(folder)
    return model.eval()


def task(prompt_length=8, length=12, packed=False):
    return lambda: Codec(Tokenizer(models.BPE()), Layout(64, prompt_length, length, 0, 1, packed))


@torch.inference_mode()
def sample(model, settings=GREEDY, stops=None):
    prompt = make_prompt(PROMPTS[:, : model.layout.prompt_length], LENGTHS, model.layout)
    return model.sample(Batch(prompt, reference_lengths=stops), settings)


def assert_same_as_transformers(ours, theirs, **options):
    for row, prompt, length in zip(ours, PROMPTS, LENGTHS, strict=True):
        alone = theirs.generate(prompt[None, :length], do_sample=False, max_new_tokens=12, **options)[0, length:]
        assert row[: len(alone)].tolist() == alone.tolist()


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    ("method", "model_type", "options"),
    [
        ("ar", "gpt2", {}),
        ("ar", "gpt2", {"tie_word_embeddings": False, "activation_function": "gelu", "layer_norm_epsilon": 0.1}),
        ("causal_lm", "gpt2", {"activation_function": "relu"}),
        ("causal_lm", "llama", GROUPED),
        ("causal_lm", "mistral", GROUPED | {"sliding_window": 4}),
        ("causal_lm", "bloom", {}),
        ("causal_lm", "mamba", {}),
    ],
)
def test_a_padded_batch_gives_each_prompts_own_greedy_tokens(tmp_path, method, model_type, options):
    theirs = save(tmp_path, model_type, **options)
    assert_same_as_transformers(sample(open_checkpoint(str(tmp_path), method, task()).build()), theirs)


@pytest.mark.parametrize("method", ["ar", "causal_lm"])
def test_guidance_matches_transformers(tmp_path, method):
    theirs, model = save(tmp_path, "gpt2"), open_checkpoint(str(tmp_path), method, task()).build()
    ours = sample(model, PenalisedSettings(temperature=0, guidance=1.5))
    assert_same_as_transformers(ours, theirs, guidance_scale=2.5, negative_prompt_ids=torch.tensor([[1]]))
    assert not torch.equal(ours, sample(model))


@pytest.mark.parametrize(("method", "model_type", "bos_id"), [("ar", "gpt2", 1), ("causal_lm", "llama", 2)])
def test_with_no_prompt_a_text_opens_with_bos_and_may_fill_the_context(tmp_path, method, model_type, bos_id):
    theirs = save(tmp_path, model_type, bos_token_id=bos_id, **GROUPED)
    ours = sample(open_checkpoint(str(tmp_path), method, task(0, 32, packed=True)).build())
    with torch.no_grad():
        logits = theirs(torch.cat([torch.tensor([bos_id]), ours[0, :-1]])[None]).logits
    assert torch.equal(ours[0], logits[0].argmax(-1))
    with pytest.raises(InputError, match="32 positions, but the task needs 33"):
        open_checkpoint(str(tmp_path), method, task(2, 32)).build()


def test_any_of_several_eos_tokens_ends_an_output(tmp_path):
    save(tmp_path, "llama", **GROUPED)
    endless = sample(open_checkpoint(str(tmp_path), None, task()).build())[0].tolist()
    edit(tmp_path / "generation_config.json", eos_token_id=[1, endless[3]])
    ended = sample(open_checkpoint(str(tmp_path), None, task()).build())[0].tolist()
    assert ended[: ended.index(1)] == endless[: endless.index(endless[3])]


def test_a_prompt_keeps_one_bos_and_its_end(tmp_path):
    save(tmp_path, "llama", **GROUPED)
    with pytest.raises(InputError):
        open_checkpoint(str(tmp_path), None, task()).codec()
    words = Tokenizer(models.WordLevel({"<unk>": 0, "</s>": 1, "<s>": 2, "a": 3, "b": 4}, "<unk>"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    words.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 2)])
    PreTrainedTokenizerFast(tokenizer_object=words, bos_token="<s>", eos_token="</s>").save_pretrained(tmp_path)
    codec = open_checkpoint(str(tmp_path), None, task(4)).codec()
    encoded = codec.encode_prompts(["b a", "<s> b a", "<s> b a a", "a a a a b a b", ""])
    assert encoded.tokens.tolist() == [[2, 4, 3, 1], [2, 4, 3, 1], [2, 4, 3, 3], [2, 4, 3, 4], [2, 1, 1, 1]]
    assert (encoded.lengths.tolist(), encoded.truncated) == ([3, 3, 4, 4, 1], 1)


def test_outputs_that_reach_the_length_count_as_cut():
    def cut(layout):
        codec = Codec(Tokenizer(models.BPE()), layout)
        return codec.count_cut(codec.trim([[5, 5, 0], [5, 5, 5], [0, 5, 5]]))

    assert cut(Layout(9, 2, 3, 0, 1)) == 1
    assert cut(Layout(9, 2, 3, continues_prompt=True)) == 3
    assert cut(Layout(9, 2, 3)) is cut(Layout(9, 0, 3, 0, 1, packed=True)) is None


def random_llama():
    config = {"architecture": {"model_type": "llama", "intermediate_size": 48}, "depth": 2, "width": 32, "heads": 4}
    return Checkpoint("causal_lm", config, Layout(64, 8, 12, 0, 1), None, None)


@pytest.mark.parametrize("guidance", [0, 1])
def test_each_token_costs_one_cached_call(guidance):
    model = random_llama().build()
    settings, stops = PenalisedSettings(guidance=guidance), torch.tensor([2, 5, 3])
    cost = audit(Engine(model, "eager", "float32", CPU), lambda: sample(model, settings, stops))
    rows = 3 * (1 + guidance)
    assert cost.calls == {"generator": rows * 5}
    blocks, head = 2 * (4 * 32 * 32 + 3 * 32 * 48) * (8 + 4), 32 * 64 * 5
    attention = 2 * 2 * 32 * (8 * 8 + 9 + 10 + 11 + 12)
    assert cost.flops == pytest.approx(2 * rows * (blocks + head + attention), rel=0.001)


def test_random_weights_take_the_suites_sizes_and_the_tasks_vocabulary():
    assert random_llama().count_parameters() == 2 * (4 * 32 * 32 + 3 * 32 * 48 + 2 * 32) + 32 + 2 * 64 * 32
    for architecture, message in [
        ({"model_type": "lama"}, "no model_type lama"),
        ({"model_type": "t5"}, "not a causal"),
        ({"model_type": "llama", "vocab_size": 50}, "vocab_size is 50"),
    ]:
        with pytest.raises(InputError, match=message):
            replace(random_llama(), config={"architecture": architecture}).count_parameters()


@pytest.mark.parametrize("method", ["ar", "causal_lm"])
def test_pickled_weights_load_and_misfits_are_named(tmp_path, method):
    theirs, path = save(tmp_path, "gpt2"), tmp_path / "model.safetensors"
    tensors, whole = load_file(path), path.read_bytes()
    tensors = {name: each.clone() for name, each in tensors.items()}
    tensors["transformer.h.0.extra"] = tensors.pop("transformer.ln_f.bias")
    save_file(tensors, path)
    with pytest.raises(InputError, match=r"missing tensors: \S*ln_f.bias; unexpected tensors: \S*h.0.extra"):
        open_checkpoint(str(tmp_path), method, task())
    path.write_bytes(whole[:-50])
    with pytest.raises(InputError, match=tmp_path.name):
        open_checkpoint(str(tmp_path), method, task())
    path.unlink()
    torch.save(theirs.state_dict(), tmp_path / "pytorch_model.bin")
    assert_same_as_transformers(sample(open_checkpoint(str(tmp_path), method, task()).build()), theirs)


@pytest.mark.parametrize(
    "option", [{"activation_function": "relu"}, {"scale_attn_by_inverse_layer_idx": True}, {"n_inner": 40}]
)
def test_our_network_refuses_a_gpt2_that_it_does_not_implement(tmp_path, option):
    save(tmp_path, "gpt2", **option)
    with pytest.raises(InputError, match=f"causal_lm.*{next(iter(option))}"):
        open_checkpoint(str(tmp_path), None, None)


def test_a_model_that_looks_ahead_is_refused(tmp_path):
    save(tmp_path, "bert", intermediate_size=48)
    with pytest.raises(InputError, match="not a causal language model"):
        open_checkpoint(str(tmp_path), None, None)


def test_a_decoder_that_counts_positions_from_the_padding_is_refused(tmp_path):
    sizes = {"decoder_layers": 1, "decoder_attention_heads": 4, "decoder_ffn_dim": 48, "init_std": 0.3}
    save(tmp_path, "bart", is_decoder=True, **sizes)
    edit(tmp_path / "config.json", is_encoder_decoder=False)
    with pytest.raises(InputError, match="padding or the cache changes its logits"):
        open_checkpoint(str(tmp_path), None, None)


def test_a_checkpoints_own_code_never_runs(tmp_path):
    theirs = save(tmp_path, "llama", **GROUPED)
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    edit(tmp_path / "config.json", auto_map={"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"})
    assert_same_as_transformers(sample(open_checkpoint(str(tmp_path), None, task()).build()), theirs)
    edit(tmp_path / "config.json", model_type="own")
    with pytest.raises(InputError, match="own code is never run"):
        open_checkpoint(str(tmp_path), None, None)
    assert not (tmp_path / "ran").exists()


def test_real_gpt2_in_our_network_gives_transformers_greedy_text():
    name = "openai-community/gpt2"
    try:
        folder = hub.download(name, ["config.json"])
    except InputError as error:
        pytest.skip(f"the hub is out of reach: {error}")
    checkpoint = open_checkpoint(name, None, task(16, 12))
    assert (checkpoint.method, checkpoint.source) == ("ar", f"{name}@{folder.name}")
    prompts = ["The capital of France is", "I", "Alan Turing, who was born in London in 1912, proved that"]
    ours = Pipeline(checkpoint.build(), checkpoint.codec(), GREEDY, CPU).run(Request(prompts, 3, 0))
    tokenizer = AutoTokenizer.from_pretrained(folder, padding_side="left", pad_token="<|endoftext|>")
    padded = tokenizer(prompts, padding=True, return_tensors="pt")
    theirs = AutoModelForCausalLM.from_pretrained(folder).generate(**padded, do_sample=False, max_new_tokens=12)
    assert ours.ids == theirs[:, -12:].tolist()
    assert ours.texts == tokenizer.batch_decode(theirs[:, -12:])
