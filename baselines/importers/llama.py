"""Llama, Qwen2 and Qwen3 in the terms of our own backbone."""

from typing import Any

from baselines.importers.translation import Names, Translation
from baselines.parts.transformers_models import ask_transformers, config_type
from harness.errors import InputError

FAMILIES = ("llama", "qwen2", "qwen3")
LLAMA_STYLE = {"norm": "rms", "mlp": "swiglu", "head_bias": False}

_STATIC_SCALINGS = ("default", "linear", "llama3", "yarn")  # the others change with the length of the text
_NAMES = Names(
    prefix="model.",
    outer={"embedding": ("embed_tokens",), "transformer.final_norm": ("norm",), "head": ("lm_head",)},
    blocks="layers",
    in_block={
        "attention_norm": ("input_layernorm",),
        "qkv": ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
        "query_norm": ("self_attn.q_norm",),
        "key_norm": ("self_attn.k_norm",),
        "attention_out": ("self_attn.o_proj",),
        "mlp_norm": ("post_attention_layernorm",),
        "mlp_in": ("mlp.gate_proj", "mlp.up_proj"),
        "mlp_out": ("mlp.down_proj",),
    },
    ignored=("*rotary_emb.inv_freq",),
)


def translate_llama(stated: dict[str, Any], where: str) -> Translation:
    """transformers reads the config, so that its defaults and its older spellings hold."""
    family = stated["model_type"]
    theirs = ask_transformers(config_type(stated, where).from_dict, where, dict(stated))
    _refuse_other_arithmetic(theirs, where)
    attention_bias = family != "qwen2" and theirs.attention_bias
    config = {
        "depth": theirs.num_hidden_layers,
        "width": theirs.hidden_size,
        "heads": theirs.num_attention_heads,
        "key_heads": theirs.num_key_value_heads,
        "head_width": getattr(theirs, "head_dim", None),
        "mlp_width": theirs.intermediate_size,
        "norm_eps": theirs.rms_norm_eps,
        "qk_norm": family == "qwen3",
        "qkv_bias": family == "qwen2" or attention_bias,
        "attention_bias": attention_bias,
        "mlp_bias": family == "llama" and theirs.mlp_bias,
        "tied_head": theirs.tie_word_embeddings,
    }
    config |= LLAMA_STYLE | _rotation(theirs, where)
    context = theirs.max_position_embeddings
    if theirs.rope_parameters["rope_type"] in ("linear", "yarn"):  # some configs give the context before scaling
        trained = theirs.rope_parameters.get("original_max_position_embeddings", context)
        context = max(context, int(trained * (theirs.rope_parameters.get("factor") or 1)))
    return Translation(config, _NAMES, theirs.vocab_size, context, theirs.eos_token_id, theirs.bos_token_id)


def _refuse_other_arithmetic(theirs: Any, where: str) -> None:
    rope = theirs.rope_parameters
    found = {
        f"hidden_act: {theirs.hidden_act}": theirs.hidden_act not in ("silu", "swish"),
        "a sliding window": "sliding_attention" in (getattr(theirs, "layer_types", None) or ()),
        f"rope_type: {rope.get('rope_type')}": rope.get("rope_type") not in _STATIC_SCALINGS,
        "partial_rotary_factor": rope.get("partial_rotary_factor", 1) != 1,
        "use_mrope": getattr(theirs, "use_mrope", False),
        "is_causal: false": not getattr(theirs, "is_causal", True),
    }
    if option := next((name for name, present in found.items() if present), None):
        raise InputError(f"{where}: {option} is not implemented in our transformer")


def _rotation(theirs: Any, where: str) -> dict[str, Any]:
    base, scaling = {"rope_base": theirs.rope_parameters["rope_theta"]}, theirs.rope_parameters["rope_type"]
    if scaling == "default":
        return base
    from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

    frequencies, amplitude = ask_transformers(ROPE_INIT_FUNCTIONS[scaling], where, theirs)
    return base | {"rope_frequencies": frequencies.tolist(), "rope_amplitude": amplitude}
