"""Masked diffusion LMs on our own transformer: LLaDA, Dream, and the Llamas and Qwens that dllm converts."""

from pathlib import Path
from typing import Any, ClassVar, Literal

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from baselines.importers import pretrained
from baselines.importers.llama import FAMILIES, LLAMA_STYLE, translate_llama
from baselines.importers.translation import Names, Translation, onto_backbone
from baselines.parts.left_to_right import check_context
from harness.data.text import TaskCodec
from harness.weights.checkpoint import CONFIG, Checkpoint
from harness.weights.foreign import ForeignOptions, Importer

_LLADA, _DREAM = "llada", "Dream"
_MADE_FROM = {_DREAM: "qwen2"} | {f"a2d-{family}": family for family in FAMILIES}
_LLADA_NAMES = Names(
    prefix="model.transformer.",
    outer={"embedding": ("wte",), "transformer.final_norm": ("ln_f",), "head": ("ff_out",)},
    blocks="blocks",
    in_block={
        "attention_norm": ("attn_norm",),
        "qkv": ("q_proj", "k_proj", "v_proj"),
        "attention_out": ("attn_out",),
        "mlp_norm": ("ff_norm",),
        "mlp_in": ("ff_proj", "up_proj"),
        "mlp_out": ("ff_out",),
    },
)


class _LLaDAOptions(ForeignOptions):
    fixed: ClassVar = {
        "block_group_size": 1,
        "quantization_config": None,
        **dict.fromkeys(("alibi", "attention_layer_norm", "input_emb_norm", "scale_logits"), False),
        **dict.fromkeys(("include_bias", "include_qkv_bias"), False),
    }

    block_type: Literal["llama"]
    activation_type: Literal["silu"]
    layer_norm_type: Literal["rms"]
    rope: Literal[True]
    d_model: PositiveInt
    n_layers: PositiveInt
    n_heads: PositiveInt
    n_kv_heads: PositiveInt | None = None
    multi_query_attention: bool | None = None
    mlp_hidden_size: PositiveInt | None = None
    mlp_ratio: PositiveInt = 4
    vocab_size: PositiveInt
    embedding_size: PositiveInt | None = None
    max_sequence_length: PositiveInt
    rope_theta: PositiveFloat
    rms_norm_eps: PositiveFloat
    weight_tying: bool
    eos_token_id: NonNegativeInt | list[NonNegativeInt]


def _translate_llada(stated: dict[str, Any], where: str) -> Translation:
    options = _LLaDAOptions.parse_known(stated, where)
    config = {
        "depth": options.n_layers,
        "width": options.d_model,
        "heads": options.n_heads,
        "key_heads": options.n_kv_heads or (1 if options.multi_query_attention else options.n_heads),
        "mlp_width": options.mlp_hidden_size or options.mlp_ratio * options.d_model,
        "rope_base": options.rope_theta,
        "norm_eps": options.rms_norm_eps,
        "tied_head": options.weight_tying,
        **dict.fromkeys(("qk_norm", "attention_bias", "mlp_bias"), False),
    }
    size = options.embedding_size or options.vocab_size
    return Translation(config | LLAMA_STYLE, _LLADA_NAMES, size, options.max_sequence_length, options.eos_token_id)


def _translate(folder: Path) -> Translation:
    stated, where = pretrained.read_config(folder), str(folder / CONFIG)
    if stated["model_type"] == _LLADA:
        return _translate_llada(stated, where)
    return translate_llama(stated | {"model_type": _MADE_FROM[stated["model_type"]], "is_causal": True}, where)


def _files(folder: Path) -> list[str]:
    _translate(folder)  # refused before gigabytes are fetched
    return pretrained.FILES


def _read(folder: Path, task_codec: TaskCodec | None) -> Checkpoint:
    network = _translate(folder)
    eos = pretrained.eos_ids(folder, network.eos, network.vocab_size)
    layout = pretrained.pretrained_layout(network.vocab_size, network.context, eos, task_codec)
    check_context(layout, network.context, str(folder), reads_last=True)
    own = {"mask_id": pretrained.mask_id(folder, network.vocab_size)} | pretrained.other_ends(eos, layout)
    if pretrained.model_type(folder) == _DREAM:
        own |= {"shifted": True, "schedule": "dream"}
    return onto_backbone(folder, network, "masked_lm", own, layout)


MASKED_LM = Importer(lambda folder: pretrained.model_type(folder) in (_LLADA, *_MADE_FROM), _files, _read)
