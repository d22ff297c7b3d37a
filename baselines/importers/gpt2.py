"""GPT-2's weights, moved onto our own AR network."""

from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import torch
from pydantic import PositiveFloat, PositiveInt, model_validator
from torch import Tensor

from baselines.importers.pretrained import FILES, eos_ids, pretrained_layout, read_config, text_tokenizer
from baselines.parts.left_to_right import check_context
from harness.data.text import TaskCodec
from harness.errors import InputError
from harness.weights import foreign
from harness.weights.checkpoint import CONFIG, WEIGHTS, Checkpoint, read_tensors
from harness.weights.foreign import Importer, Transfer, empty_unigram, wanted_tensors

_PICKLED_WEIGHTS = "pytorch_model.bin"
_NORMS = {"ln_1": "attention_norm", "ln_2": "mlp_norm"}
_TRANSPOSED = {"attn.c_attn": "qkv", "attn.c_proj": "attention_out", "mlp.c_fc": "mlp_in", "mlp.c_proj": "mlp_out"}


class _Options(foreign.ForeignOptions):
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
    eos_token_id: int | list[int] | None = 50256
    activation_function: Literal["gelu", "gelu_new", "gelu_pytorch_tanh"] = "gelu_new"
    layer_norm_epsilon: PositiveFloat = 1e-5
    tie_word_embeddings: bool = True

    @model_validator(mode="after")
    def _mlp_is_implemented(self) -> Self:
        if self.n_inner not in (None, 4 * self.n_embd):
            raise ValueError(f"n_inner: {self.n_inner} is not implemented; only four times n_embd is")
        return self

    @property
    def config(self) -> dict[str, Any]:
        """The keys of an `ARConfig`."""
        return {
            "depth": self.n_layer,
            "width": self.n_embd,
            "heads": self.n_head,
            "rope_base": None,
            "qk_norm": False,
            "gelu": "exact" if self.activation_function == "gelu" else "tanh",
            "norm_eps": self.layer_norm_epsilon,
            "position_table": True,
            "position_count": self.n_positions,
            "tied_head": self.tie_word_embeddings,
            "head_bias": False,
            "continues_prompt": True,
        }


def holds_gpt2(folder: Path) -> bool:
    return read_config(folder).get("model_type") == "gpt2"


def import_gpt2(folder: Path, task_codec: TaskCodec | None) -> Checkpoint:
    # transformers reads no other key when it evaluates GPT-2.
    known = {key: each for key, each in read_config(folder).items() if key in (*_Options.model_fields, *_Options.fixed)}
    where = f"{folder / CONFIG} needs the method causal_lm, not ar"
    options = _Options.parse(known, where)
    eos = eos_ids(folder, options.eos_token_id, options.vocab_size)
    if len(eos) > 1:
        raise InputError(f"{where}: eos_token_id names more than one token")
    layout = pretrained_layout(options.vocab_size, options.n_positions, eos, task_codec)
    check_context(layout, options.n_positions, str(folder))
    empty = Checkpoint(
        "ar", options.config, layout, None, lambda: text_tokenizer(folder, layout.vocab_size), source=str(folder)
    )
    path, stored = _read_weights(folder)
    stored = {name.removeprefix("transformer."): each for name, each in stored.items()}
    return replace(empty, tensors=_move(Transfer(path, stored, wanted_tensors(empty)), options) | empty_unigram(layout))


def _read_weights(folder: Path) -> tuple[Path, dict[str, Tensor]]:
    if (folder / WEIGHTS).exists() or not (folder / _PICKLED_WEIGHTS).exists():
        shards = sorted(folder.glob("model-*.safetensors")) if not (folder / WEIGHTS).exists() else []
        files = shards or [folder / WEIGHTS]
        return files[0], {name: each for file in files for name, each in read_tensors(file)[0].items()}
    path = folder / _PICKLED_WEIGHTS
    return path, foreign.tensors_in(path, foreign.load_torch_file(path))


def _move(move: Transfer, options: _Options) -> dict[str, Tensor]:
    move.ignore("h.*.attn.bias", "h.*.attn.masked_bias")  # the causal mask
    head, table = move.left.get("lm_head.weight"), move.left.get("wte.weight")
    if options.tie_word_embeddings and head is not None and table is not None and torch.equal(head, table):
        move.ignore("lm_head.weight")
    move.layer("wte", "backbone.embedding")
    move.layer("wpe", "backbone.positions")
    for index in range(options.n_layer):
        for theirs, ours in (_NORMS | _TRANSPOSED).items():
            convert = torch.t if theirs in _TRANSPOSED else None
            move.layer(f"h.{index}.{theirs}", f"backbone.transformer.blocks.{index}.{ours}", convert)
    move.layer("ln_f", "backbone.transformer.final_norm")
    move.layer("lm_head", "backbone.head")
    return move.finish()


GPT2 = Importer(holds_gpt2, lambda _: FILES, import_gpt2)
