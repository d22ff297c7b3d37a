"""Tiny random checkpoints in the layouts in which NCM, MDLM and DUO were released."""

import torch
import yaml

DIT_CONFIG = {"hidden_dim": 48, "cond_dim": 16, "n_blocks": 2, "n_heads": 3, "model_length": 20, "vocab_size": 40}

_LEVELS, _CODES, _VOCABULARY, _LATENT, _WIDTH, _HEADS, _DECODER_HEADS = [4, 6, 10, 17, 24], 24, 64, 32, 48, 4, 2
_CASCADE = {"learned_l1_cascade": True, "learned_l1_cascade_norm": True, "learned_l1_cascade_norm_final": True}
_LEVEL0_UNIGRAM = {"level0_unigram": "generator.pt:inference.level0_unigram"}


def _published(model_id, eos, pad):
    return {"tokenizer": "hf", "model_id": model_id, "special_tokens": {"eos_token": eos, "pad_token": pad}}


# What sets the released models apart. `strides` are those of level 0's convolutions, going down.
NCM_FAMILIES = {
    "sudoku": {
        "model": {"prefix_len": 9, "query_level0": True, "rope_base": 10_000},
        "text": {"tokenizer": "sudoku"},
        "quantizer": {"learned_l1_cascade": True},
        "strides": [3, 2],
    },
    "xsum": {
        "model": {"prefix_len": 20, "prefix_pad_token_id": 61, "query_level0": True, "tie_heads_to_codebook": True},
        "text": _published("gpt2", "<|endoftext|>", "<|pad|>"),
        "quantizer": _CASCADE,
        "strides": [3, 2],
    },
    "wmt14": {
        "model": {"prefix_len": 14, "prefix_pad_token_id": 61, "predict_level0": True, "untied_head_bias": False},
        "text": _published("Qwen/Qwen3-0.6B", "<|im_end|>", "<|endoftext|>"),
        "quantizer": _CASCADE,
        "strides": [3, 2],
    },
    "tinystories": {
        "model": {"prefix_len": 1, "tie_heads_to_codebook": True},
        "text": {"tokenizer": "bpe"},
        "quantizer": _CASCADE,
        "strides": [3, 2],
        "generation": _LEVEL0_UNIGRAM,
    },
    "lm1b": {
        "model": {
            "prefix_len": 1,
            "query_level0": True,
            "shared_output_head": True,
            "post_upsample_conv": {"enabled": True},
        },
        "text": _published("bert-base-uncased", "[CLS]", "[PAD]"),
        "vqvae": {"enc_positional": False, "dec_positional": True, "dec_layers": 2},
        "strides": [6],
        "generation": _LEVEL0_UNIGRAM,
    },
}


class _Tensors(dict):
    """Random tensors by name, at a scale at which every one of them moves the output."""

    def __init__(self):
        self.random = torch.Generator().manual_seed(0)

    def add(self, name, *shape, scale=1.0):
        self[name] = scale * torch.randn(shape, generator=self.random)

    def layer(self, name, outputs, *inputs, bias=True):
        self.add(f"{name}.weight", outputs, *inputs, scale=torch.Size(inputs).numel() ** -0.5)
        if bias:
            self.add(f"{name}.bias", outputs, scale=0.3)

    def norm(self, name, width, bias=False):
        self.layer(name, width, bias=bias)
        self[f"{name}.weight"] = 1 + 0.3 * self[f"{name}.weight"]


def dit_tensors():
    """In the order of the authors' parameters, which their moving averages follow."""
    width, condition, size = (DIT_CONFIG[key] for key in ("hidden_dim", "cond_dim", "vocab_size"))
    half, tensors = width // DIT_CONFIG["n_heads"] // 2, _Tensors()
    tensors.add("vocab_embed.embedding", size, width, scale=0.1)
    tensors.layer("sigma_map.mlp.0", condition, 256)
    tensors.layer("sigma_map.mlp.2", condition, condition)
    tensors["rotary_emb.inv_freq"] = 10_000 ** (-torch.arange(half) / half)
    for block in (f"blocks.{index}" for index in range(DIT_CONFIG["n_blocks"])):
        tensors.norm(f"{block}.norm1", width)
        tensors.layer(f"{block}.attn_qkv", 3 * width, width, bias=False)
        tensors.layer(f"{block}.attn_out", width, width, bias=False)
        tensors.norm(f"{block}.norm2", width)
        tensors.layer(f"{block}.mlp.0", 4 * width, width)
        tensors.layer(f"{block}.mlp.2", width, 4 * width)
        tensors.layer(f"{block}.adaLN_modulation", 6 * width, condition)
    tensors.norm("output_layer.norm_final", width)
    tensors.layer("output_layer.linear", size, width)
    tensors.layer("output_layer.adaLN_modulation", 2 * width, condition)
    return {f"backbone.{name}": each for name, each in tensors.items()}


def write_ncm(folder, family):
    own = NCM_FAMILIES[family]
    model = {"n_layer": 2, "n_head": _HEADS, "n_embd": _WIDTH, "rope_base": 100_000, "use_qk_norm": True}
    model |= {"ctx_encoder": {"enabled": False}} | own["model"]
    quantizer = {"levels": {"manual_levels": _LEVELS}, "quant_resi": {"ratio": 0.5}, "learned_l1_sampling": True}
    vqvae = {
        "n_layers": _DECODER_HEADS,
        "embed_dim": _LATENT,
        "in_vocab_size": _VOCABULARY,
        "context_length": _LEVELS[-1],
        "vqvae_vocab_size": [_CODES] * len(_LEVELS),
        "pre_quant_groupnorm": 4,
        "use_qk_norm": True,
        "vector_quantizer_config": quantizer | own.get("quantizer", {}),
    } | own.get("vqvae", {})
    config = {
        "task": family,
        "checkpoints": {"generator": "generator.pt", "tokenizer": "tokenizer.pt"},
        "model": model,
        "tokenizer": {"pre_tokenizer": own["text"], "vqvae": vqvae},
        "generation": own.get("generation", {}),
    }
    folder.mkdir()
    (folder / "config.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    torch.save({"model": _ncm_tokenizer(vqvae, own["strides"])}, folder / "tokenizer.pt")
    unigram = {"level0_unigram": torch.full((_CODES,), 1 / _CODES)}
    torch.save({"model": _ncm_generator(model), "inference": unigram}, folder / "generator.pt")
    return folder


def _ncm_block(tensors, name, width, heads):
    for norm in ("ln_1", "ln_2"):
        tensors.norm(f"{name}.{norm}", width, bias=True)
    for norm in ("q_norm", "k_norm"):
        tensors.norm(f"{name}.attn.{norm}", width // heads)
    tensors.layer(f"{name}.attn.c_attn", 3 * width, width)
    tensors.layer(f"{name}.attn.c_proj", width, width)
    tensors.layer(f"{name}.mlp.c_fc", 4 * width, width)
    tensors.layer(f"{name}.mlp.c_proj", width, 4 * width)


def _ncm_tokenizer(vqvae, strides):
    tensors, quantizer = _Tensors(), vqvae["vector_quantizer_config"]
    tensors.add("encoder.wte.weight", _VOCABULARY, _LATENT)
    tensors.add("decoder.wpe.weight" if vqvae.get("dec_positional") else "encoder.wpe.weight", _LEVELS[-1], _LATENT)
    for level in range(len(_LEVELS)):
        tensors.add(f"vq.embeddings.{level}.weight", _CODES, _LATENT, scale=0.4)
        tensors.layer(f"vq.quant_resi.{level}", _LATENT, _LATENT, 3)
        tensors.add(f"vq.ema_w_{level}", _CODES, _LATENT)
        tensors.add(f"vq.codebook_hit_{level}", _CODES)
    spacing = 2 if quantizer.get("learned_l1_cascade_norm") else 1
    for stage, (down, up) in enumerate(zip(strides, reversed(strides), strict=True)):
        index = f".{spacing * stage}" if quantizer.get("learned_l1_cascade") else ""
        tensors.layer(f"vq.learned_down_l1{index}", _LATENT, _LATENT, down)
        tensors.layer(f"vq.learned_up_l1{index}", _LATENT, _LATENT, up)
    for block in ["middle_block", "extra_blocks.0"][: vqvae.get("dec_layers", 1)]:
        _ncm_block(tensors, f"decoder.{block}", _LATENT, _DECODER_HEADS)
    tensors.norm("decoder.ln_f", _LATENT)
    tensors.layer("decoder.output_layer", _VOCABULARY, _LATENT, bias=False)
    return dict(tensors)


def _ncm_generator(model):
    tensors, inputs = _Tensors(), len(_LEVELS) - (not model.get("query_level0"))
    tensors.add("lvl_1L", 1, sum(_LEVELS))
    tensors.layer("transformer.wte", _WIDTH, _LATENT)
    tensors.add("transformer.wle.weight", inputs, _WIDTH)
    for index in range(model["n_layer"]):
        _ncm_block(tensors, f"transformer.blocks.{index}", _WIDTH, _HEADS)
    tensors.norm("transformer.ln_f", _WIDTH, bias=True)
    if model.get("query_level0"):
        tensors.add("l0_queries", 1, _LEVELS[0], _LATENT)
    if model.get("predict_level0"):
        tensors.layer("lm_head_l0", _CODES, _WIDTH, bias=False)
    if model.get("shared_output_head"):
        tensors.layer("lm_heads.head", _CODES, _WIDTH, bias=False)
    for index in range(inputs):
        if model.get("shared_output_head"):
            tensors.add(f"lm_heads.biases.{index}", _CODES)
        elif model.get("tie_heads_to_codebook"):
            tensors.layer(f"lm_heads.{index}.proj", _LATENT, _WIDTH, bias=False)
            tensors.add(f"lm_heads.{index}.log_inv_T", scale=0.3)
        else:
            tensors.layer(f"lm_heads.{index}", _CODES, _WIDTH, bias=model.get("untied_head_bias", True))
        if model.get("post_upsample_conv"):
            tensors.layer(f"post_upsample_convs.{index}", _LATENT, _LATENT, 3)
    return dict(tensors)
