"""Pretrained left-to-right models, in their own network and in ours, against transformers' own sampler."""

import json
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file, save_file
from saved_models import (
    CPU,
    GROUPED,
    LENGTHS,
    LLAMA3,
    PROMPTS,
    YARN,
    assert_same_as_transformers,
    edit,
    sample,
    save,
    task,
)
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast

from harness.data.text import Codec, Layout
from harness.engine.engine import Engine
from harness.errors import InputError
from harness.measure.audit import audit
from harness.method import PenalisedSettings
from harness.nn.prompt import Guidance, make_prompt
from harness.weights.checkpoint import Checkpoint
from harness.weights.opening import open_checkpoint


@pytest.mark.parametrize(
    ("method", "model_type", "options"),
    [
        ("ar", "gpt2", {}),
        ("ar", "gpt2", {"tie_word_embeddings": False, "activation_function": "gelu", "layer_norm_epsilon": 0.1}),
        ("ar", "gpt2", {"n_inner": 40}),
        ("ar", "llama", GROUPED | {"attention_bias": True, "mlp_bias": True, "rms_norm_eps": 0.1}),
        ("ar", "llama", GROUPED | {"rope_parameters": LLAMA3, "tie_word_embeddings": True}),
        ("ar", "qwen2", GROUPED | {"rope_parameters": YARN}),
        ("ar", "qwen3", GROUPED | {"head_dim": 12, "rope_parameters": {"rope_type": "linear", "factor": 3.0}}),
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


@pytest.mark.parametrize(
    ("method", "model_type", "bos_id"), [("ar", "gpt2", 1), ("ar", "llama", 2), ("causal_lm", "llama", 2)]
)
def test_with_no_prompt_a_text_opens_with_bos_and_may_fill_the_context(tmp_path, method, model_type, bos_id):
    theirs = save(tmp_path, model_type, bos_token_id=bos_id, **GROUPED)
    ours = sample(open_checkpoint(str(tmp_path), method, task(0, 32, packed=True)).build())
    with torch.no_grad():
        logits = theirs(torch.cat([torch.tensor([bos_id]), ours[0, :-1]])[None]).logits
    assert torch.equal(ours[0], logits[0].argmax(-1))
    with pytest.raises(InputError, match="32 positions, but the task needs 33"):
        open_checkpoint(str(tmp_path), method, task(2, 32)).build()


@pytest.mark.parametrize("method", ["ar", "causal_lm"])
def test_any_of_several_eos_tokens_ends_an_output(tmp_path, method):
    save(tmp_path, "llama", **GROUPED)
    endless = sample(open_checkpoint(str(tmp_path), method, task()).build())[0].tolist()
    edit(tmp_path / "generation_config.json", eos_token_id=[1, endless[3]])
    ended = sample(open_checkpoint(str(tmp_path), method, task()).build())[0].tolist()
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
    ("model_type", "options", "cause"),
    [
        ("gpt2", {"activation_function": "relu"}, "activation_function"),
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True}, "scale_attn_by_inverse_layer_idx"),
        ("llama", {"hidden_act": "gelu"}, "hidden_act"),
        ("llama", {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0}}, "dynamic"),
        ("qwen2", {"use_sliding_window": True, "sliding_window": 4, "max_window_layers": 1}, "sliding window"),
    ],
)
def test_what_our_network_cannot_express_stays_with_transformers(tmp_path, model_type, options, cause):
    theirs = save(tmp_path, model_type, **GROUPED | options)
    checkpoint = open_checkpoint(str(tmp_path), None, task())
    assert checkpoint.method == "causal_lm"
    assert_same_as_transformers(sample(checkpoint.build()), theirs)
    with pytest.raises(InputError, match=f"causal_lm, not ar.*{cause}"):
        open_checkpoint(str(tmp_path), "ar", None)


def test_shards_and_a_config_in_the_spelling_of_older_releases(tmp_path):
    theirs = save(tmp_path, "llama", shard="20KB", rope_parameters=dict(LLAMA3), **GROUPED)
    config = json.loads((tmp_path / "config.json").read_text())
    rope = config.pop("rope_parameters")
    (tmp_path / "config.json").write_text(
        json.dumps(config | {"rope_theta": rope.pop("rope_theta"), "rope_scaling": rope})
    )
    checkpoint = open_checkpoint(str(tmp_path), None, task())
    assert (checkpoint.method, checkpoint.count_parameters()) == ("ar", theirs.num_parameters())
    assert_same_as_transformers(sample(checkpoint.build()), theirs)
    edit(tmp_path / "config.json", num_key_value_heads=4)
    with pytest.raises(InputError, match=r"k_proj.weight, \[16, 32\].* does not fit"):
        open_checkpoint(str(tmp_path), None, task())
    sorted(tmp_path.glob("model-*"))[1].unlink()
    with pytest.raises(InputError, match=r"model-00002.* is missing"):
        open_checkpoint(str(tmp_path), None, task())


@pytest.mark.parametrize("model_type", ["llama", "mistral", "mamba"])
def test_bfloat16_files_are_held_as_they_are_and_run_exactly_in_float32(tmp_path, model_type):
    save(tmp_path, model_type, **GROUPED).bfloat16().save_pretrained(tmp_path)
    checkpoint = open_checkpoint(str(tmp_path), None, task())
    assert {each.dtype for each in checkpoint.tensors.values() if each.ndim == 2} == {torch.bfloat16}
    theirs = AutoModelForCausalLM.from_pretrained(tmp_path, dtype=torch.float32)
    assert_same_as_transformers(sample(checkpoint.build()), theirs)


@pytest.mark.parametrize("method", ["ar", "causal_lm"])
def test_next_logits_are_transformers_own(tmp_path, method):
    theirs, model = save(tmp_path, "llama", **GROUPED), open_checkpoint(str(tmp_path), method, task()).build()
    tokens, unguided = PROMPTS.repeat(1, 2)[:, :12], Guidance(0)
    with torch.no_grad():
        state = model.begin(make_prompt(PROMPTS, LENGTHS, model.layout), unguided)
        ours = torch.stack([model.next_logits(state, tokens, step, unguided)[2] for step in range(3)])
        expected = theirs(torch.cat([PROMPTS[2, :5], tokens[2, :2]])[None]).logits[0, -3:]
    torch.testing.assert_close(ours, expected, atol=1e-4, rtol=0)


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
