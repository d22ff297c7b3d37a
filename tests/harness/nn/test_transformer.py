import pytest
import torch
import torch.nn.functional as F
from small_methods import CASES
from toy import (
    PADDED,
    SHAPE,
    padded_prompts,
    plain_transformer,
    prefix_mask,
    sample,
    seeded,
    shaken,
    toy,
)

from harness.data.text import Layout
from harness.kernels.products import mix_by_row
from harness.nn.prompt import Prompt, bucket_width, drop_prompts
from harness.nn.transformer import Transformer, TransformerShape

OPTIONS = [
    {},
    {"rope_base": None, "qk_norm": False, "gelu": "tanh"},
    {"condition_width": 4, "attention_bias": False, "norm_bias": False, "rope_base": 100.0},
]
PROMPT_LENGTHS, LENGTH = (5, 1, 3), 4


def close(ours, expected):
    torch.testing.assert_close(ours, expected, atol=1e-4, rtol=1e-4)


def network(options):
    torch.manual_seed(0)
    return shaken(Transformer(TransformerShape(**SHAPE | options))).requires_grad_(False)


def noise(*size):
    return torch.randn(*size, generator=seeded(sum(size)))


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("causal", [False, True])
def test_the_transformer_equals_its_formula(options, causal):
    transformer, x, condition = network(options), noise(3, 6, 16), noise(3, 4)
    expected = plain_transformer(transformer, x, torch.arange(6), prefix_mask(0, 6, causal), condition[:, None])
    close(transformer(x, causal=causal, condition=condition), expected)


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("with_hidden", [False, True])
def test_a_cached_padded_prompt_equals_one_uncached_pass_without_padding(options, causal, with_hidden):
    transformer, prompts, condition = network(options), noise(3, 7, 16), noise(3, 4)
    mask = torch.arange(7) < torch.tensor(PROMPT_LENGTHS)[:, None]
    cache, prompt_hidden = transformer.read_prompt(prompts, mask, 9, condition=condition, with_hidden=with_hidden)
    transformer(noise(3, 9, 16), cache=cache, condition=condition)  # leaves keys that the next call must not see
    x = noise(3, LENGTH, 16)
    ours = transformer(x, cache=cache, causal=causal, condition=condition)
    for row, before in enumerate(PROMPT_LENGTHS):
        joined = torch.cat([prompts[row, :before], x[row]])[None]
        positions = torch.cat([torch.arange(before), torch.arange(LENGTH)])
        expected = plain_transformer(
            transformer, joined, positions, prefix_mask(before, LENGTH, causal), condition[row]
        )
        close(ours[row], expected[0, before:])
        if with_hidden:
            close(prompt_hidden[row, :before], expected[0, :before])


@pytest.mark.parametrize("options", OPTIONS[:2])
def test_one_position_a_call_equals_one_causal_pass(options):
    transformer, x = network(options), noise(3, 6, 16)
    cache, places = transformer.empty_cache(3, 6), torch.arange(6)
    steps = [transformer(x[:, step], step, cache, mask=places[None] <= step, offset=step) for step in places[:, None]]
    close(torch.cat(steps, 1), plain_transformer(transformer, x, places, prefix_mask(0, 6, causal=True)))


NCM = {"tokenizer": {"levels": [2, 3, 6], "latent_width": 8, "codebook_size": 5, "decoder_heads": 2}}


@pytest.mark.parametrize(
    ("method", "config", "settings"),
    [
        ("ar", {}, {}),
        ("ar", {"continues_prompt": True}, {}),
        ("mdlm", {}, {"steps": 3}),
        ("duo", {}, {"steps": 3}),
        ("ncm", NCM, {}),
        ("ncm", NCM | {"level0": "prompt"}, {}),
    ],
)
@pytest.mark.parametrize("guidance", [0, 1])
def test_trimming_or_rewriting_the_padding_changes_no_output(method, config, settings, guidance):
    model, prompt = toy(method, PADDED, position_table=True, **config), padded_prompts((5, 1, 3, 2) * 32)
    trimmed = Prompt(prompt.tokens[:, :5], prompt.mask[:, :5])
    rewritten = Prompt(prompt.tokens.masked_fill(~prompt.mask, 9), prompt.mask)
    unmasked = Prompt(prompt.tokens, torch.ones_like(prompt.mask))
    packed = [rewritten._replace(filled=int(prompt.mask.sum()) + spare) for spare in (0, 9)]
    prompts = (prompt, trimmed, rewritten, *packed, unmasked)
    outputs = [sample(model, each, guidance=guidance, **settings) for each in prompts]
    assert [torch.equal(outputs[0], each) for each in outputs[1:]] == [True] * 4 + [False]


@pytest.mark.parametrize("prompt_length", [0, 7, 91, 512])
def test_prompts_are_trimmed_to_a_few_widths_that_cut_nothing(prompt_length):
    widths = [bucket_width(longest, Layout(9, prompt_length, 4)) for longest in range(prompt_length + 1)]
    assert all(longest <= width <= prompt_length for longest, width in enumerate(widths))
    assert len(set(widths)) <= 17


def test_dropped_prompts_become_one_eos():
    prompt = padded_prompts((5,) * 4000)
    torch.manual_seed(0)
    after = drop_prompts(prompt, 0.25, PADDED)
    dropped = after.lengths == 1
    assert dropped.float().mean() == pytest.approx(0.25, abs=0.025)
    assert after.tokens[dropped].unique(dim=0).tolist() == [[0, 1, 1, 1, 1, 1, 1]]
    assert torch.equal(after.tokens[~dropped], prompt.tokens[~dropped])
    assert torch.equal(after.mask[~dropped], prompt.mask[~dropped])


@pytest.mark.parametrize("case", CASES)
@torch.inference_mode()
def test_plain_products_on_a_growing_cache_give_what_the_fused_kernel_does(case, monkeypatch):
    method, layout, config, settings = CASES[case]
    model, prompt = toy(method, layout, **config | {"position_table": True}), padded_prompts((5, 1, 3, 2) * 8, layout)
    fused = sample(model, prompt, **settings)
    for module in ("kernels.products", "nn.cache"):
        monkeypatch.setattr(f"harness.{module}.uses_plain_products", lambda _: True)
    monkeypatch.setattr("harness.nn.cache._VECTOR", 4)
    assert torch.equal(sample(model, prompt, **settings), fused)


@pytest.mark.parametrize("causal", [False, True])
def test_attention_by_row_is_torchs_own_on_each_rows_real_positions(causal):
    queries, keys, values = torch.randn(3, 3, 2, 7, 8, generator=seeded()).bfloat16()
    packed = mix_by_row(queries, keys, values, torch.tensor([5, 0, 7]), 14, causal)
    rows = [
        F.scaled_dot_product_attention(
            *(each[row, :, :n].float() for each in (queries, keys, values)), is_causal=causal
        )
        for row, n in ((0, 5), (2, 7))
    ]
    torch.testing.assert_close(packed[0, :12].float(), torch.cat(rows, dim=1).transpose(0, 1), atol=0.03, rtol=0.03)


@pytest.mark.parametrize("family", ["Llama", "Qwen2", "Qwen3"])
def test_the_llama_options_equal_transformers_own_networks(family):
    import transformers

    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2, "vocab_size": 5, "head_dim": 6}
    rope = {"rope_type": "yarn", "factor": 4.0, "rope_theta": 100.0, "original_max_position_embeddings": 8}
    options = sizes | {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 32}
    theirs = shaken(
        transformers.AutoModel.from_config(getattr(transformers, f"{family}Config")(**options, rope_parameters=rope))
    )
    shape = {"norm": "rms", "mlp": "swiglu", "mlp_width": 24, "heads": 4, "key_heads": 2, "head_width": 6}
    shape |= {"qk_norm": family == "Qwen3", "qkv_bias": family == "Qwen2", "attention_bias": False, "mlp_bias": False}
    shape |= {
        "rope_frequencies": theirs.rotary_emb.inv_freq.tolist(),
        "rope_amplitude": theirs.rotary_emb.attention_scaling,
    }
    ours = network(shape)
    ours.final_norm.weight.data = theirs.norm.weight
    for block, layer in zip(ours.blocks, theirs.layers, strict=True):
        attention, mlp = layer.self_attn, layer.mlp
        sources = {
            "attention_norm": [layer.input_layernorm],
            "qkv": [attention.q_proj, attention.k_proj, attention.v_proj],
            "query_norm": [getattr(attention, "q_norm", None)],
            "key_norm": [getattr(attention, "k_norm", None)],
            "attention_out": [attention.o_proj],
            "mlp_norm": [layer.post_attention_layernorm],
            "mlp_in": [mlp.gate_proj, mlp.up_proj],
            "mlp_out": [mlp.down_proj],
        }
        for name, parameter in block.named_parameters():
            part, kind = name.split(".")
            parameter.data = torch.cat([getattr(each, kind) for each in sources[part]])
    x, cache, places = noise(3, 6, 16), ours.empty_cache(3, 6), torch.arange(6)
    expected = theirs(inputs_embeds=x).last_hidden_state
    close(ours(x, causal=True), expected)
    steps = [ours(x[:, step], step, cache, mask=places[None] <= step, offset=step) for step in places[:, None]]
    close(torch.cat(steps, 1), expected)
