"""GPT-2 in the terms of our own backbone."""

from typing import Any, ClassVar, Literal

from pydantic import PositiveFloat, PositiveInt

from baselines.importers.translation import Names, Translation
from harness.weights.foreign import ForeignOptions

_NAMES = Names(
    prefix="transformer.",
    outer={"embedding": ("wte",), "positions": ("wpe",), "transformer.final_norm": ("ln_f",), "head": ("lm_head",)},
    blocks="h",
    in_block={
        "attention_norm": ("ln_1",),
        "qkv": ("attn.c_attn",),
        "attention_out": ("attn.c_proj",),
        "mlp_norm": ("ln_2",),
        "mlp_in": ("mlp.c_fc",),
        "mlp_out": ("mlp.c_proj",),
    },
    ignored=("h.*.attn.bias", "h.*.attn.masked_bias"),  # the causal mask
    transposed=True,
)


class _Options(ForeignOptions):
    """The defaults are transformers' own."""

    fixed: ClassVar = {
        "scale_attn_weights": True,
        "scale_attn_by_inverse_layer_idx": False,
        "add_cross_attention": False,
        "auto_map": None,
        "quantization_config": None,
    }

    n_layer: PositiveInt = 12
    n_embd: PositiveInt = 768
    n_head: PositiveInt = 12
    n_inner: PositiveInt | None = None
    n_positions: PositiveInt = 1024
    vocab_size: PositiveInt = 50257
    bos_token_id: int | None = 50256
    eos_token_id: int | list[int] | None = 50256
    activation_function: Literal["gelu", "gelu_new", "gelu_pytorch_tanh"] = "gelu_new"
    layer_norm_epsilon: PositiveFloat = 1e-5
    tie_word_embeddings: bool = True


def translate_gpt2(stated: dict[str, Any], where: str) -> Translation:
    options = _Options.parse_known(stated, where)
    config = {
        "depth": options.n_layer,
        "width": options.n_embd,
        "heads": options.n_head,
        "rope_base": None,
        "qk_norm": False,
        "gelu": "exact" if options.activation_function == "gelu" else "tanh",
        "norm_eps": options.layer_norm_epsilon,
        "position_table": True,
        "position_count": options.n_positions,
        "tied_head": options.tie_word_embeddings,
        "head_bias": False,
    } | ({"mlp_width": options.n_inner} if options.n_inner else {})
    return Translation(
        config, _NAMES, options.vocab_size, options.n_positions, options.eos_token_id, options.bos_token_id
    )
