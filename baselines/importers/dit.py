"""The released MDLM and DUO checkpoints, which share the DiT layout, moved onto our own backbone."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple

import torch
from pydantic import PositiveInt
from tokenizers import Tokenizer
from torch import Tensor

from baselines.importers.pretrained import read_config
from harness.data.text import Layout, TaskCodec
from harness.errors import InputError
from harness.weights import foreign, hub
from harness.weights.checkpoint import CONFIG, TOKENIZER, WEIGHTS, Checkpoint, read_tensors
from harness.weights.foreign import Importer, Transfer, empty_unigram

Name = Literal["mdlm", "duo"]

_FILES = [f"{WEIGHTS}|*.ckpt", TOKENIZER]
_ROPE_BASE = 10_000.0
_FREQUENCIES = "backbone.rotary_emb.inv_freq"
_BLOCK_LAYERS = {
    "norm1": "attention_norm",
    "attn_qkv": "qkv",
    "attn_out": "attention_out",
    "norm2": "mlp_norm",
    "mlp.0": "mlp_in",
    "mlp.2": "mlp_out",
    "adaLN_modulation": "modulation",
}


class _Published(NamedTuple):
    tokenizer: str
    eos: str
    mask_id: int
    length: int


# The config names no text tokenizer, but the size of the vocabulary tells the two released ones apart.
_PUBLISHED = {
    50258: _Published("openai-community/gpt2", "<|endoftext|>", 50257, 1024),
    30522: _Published("google-bert/bert-base-uncased", "[CLS]", 103, 128),
}


class _Options(foreign.ForeignOptions):
    fixed: ClassVar = {"causal": False}
    idle = (
        *("dropout", "var_min"),
        *("_name_or_path", "architectures", "auto_map", "model_type", "return_dict"),
        *("dtype", "torch_dtype", "transformers_version"),
    )

    hidden_dim: PositiveInt
    cond_dim: PositiveInt
    n_blocks: PositiveInt
    n_heads: PositiveInt
    model_length: PositiveInt
    vocab_size: PositiveInt
    time_conditioning: bool | None = None

    @property
    def config(self) -> dict[str, Any]:
        """The keys of a `BackboneConfig`."""
        return {
            "depth": self.n_blocks,
            "width": self.hidden_dim,
            "heads": self.n_heads,
            "condition_width": self.cond_dim,
            "rope_base": _ROPE_BASE,
            "qk_norm": False,
            "gelu": "tanh",
            "norm_eps": 1e-5,
            "attention_bias": False,
            "norm_bias": False,
            "final_norm_bias": False,
        }


def holds_dit(folder: Path, method: Name | None = None) -> bool:
    """A training file alone, or a config with no `model_type`, could be either method's."""
    if _is_bare(folder):
        return True
    config = read_config(folder)
    fits_method = method is None or str(config.get("model_type", method)).lower() == method
    return {"hidden_dim", "cond_dim", "n_blocks"} <= config.keys() and fits_method


def _is_bare(folder: Path) -> bool:
    return any(folder.glob("*.ckpt")) and not any(folder.glob("config.*"))


def _import(method: Name, folder: Path, task_codec: TaskCodec | None) -> Checkpoint:
    path, tensors = _read_weights(folder)
    stated = _config_from_shapes(path, tensors, task_codec) if _is_bare(folder) else read_config(folder)
    options = _Options.parse(stated, str(folder / CONFIG))
    if options.time_conditioning not in (None, method == "duo"):
        option = f"time_conditioning: {options.time_conditioning}"
        raise InputError(f"{folder / CONFIG}: {option} is not implemented for {method}")
    size = options.vocab_size
    config = options.config | ({"mask_id": _mask_id(folder, size)} if method == "mdlm" else {})
    layout = Layout(size, 0, options.model_length, packed=True)
    empty = Checkpoint(method, config, layout, None, lambda: _tokenizer(folder, size), source=str(folder))
    move = Transfer(path, tensors, foreign.wanted_tensors(empty))
    return replace(empty, tensors=_move(move, options) | empty_unigram(layout))


def _config_from_shapes(path: Path, tensors: dict[str, Tensor], task_codec: TaskCodec | None) -> dict[str, int]:
    """No shape shows the length, so that is the task's, or else that of the released models."""
    names = "backbone.vocab_embed.embedding", "backbone.sigma_map.mlp.2.weight", _FREQUENCIES
    foreign.refuse_misfits(path, [name for name in names if name not in tensors], [])
    embedding, time, frequencies = (tensors[name] for name in names)
    if not (task_codec or len(embedding) in _PUBLISHED):
        raise InputError(f"{path} does not say how long its texts are; name it in a suite, or put a {CONFIG} beside it")
    return {
        "hidden_dim": embedding.shape[-1],
        "cond_dim": len(time),
        "n_blocks": sum(name.endswith(".attn_qkv.weight") for name in tensors),
        "n_heads": embedding.shape[-1] // (2 * len(frequencies)),
        "model_length": task_codec().layout.length if task_codec else _PUBLISHED[len(embedding)].length,
        "vocab_size": len(embedding),
    }


def _mask_id(folder: Path, size: int) -> int:
    """The text tokenizer's own mask, or else the id that was added after its last."""
    if (folder / TOKENIZER).is_file():
        own = _tokenizer(folder, size).token_to_id("[MASK]")
        return size - 1 if own is None else own
    return _PUBLISHED[size].mask_id if size in _PUBLISHED else size - 1


def _tokenizer(folder: Path, size: int) -> Tokenizer:
    if (folder / TOKENIZER).is_file():
        tokenizer = hub.load_tokenizer(str(folder), None, None)[0]
    elif size in _PUBLISHED:
        tokenizer = hub.load_tokenizer(_PUBLISHED[size].tokenizer, _PUBLISHED[size].eos, "[PAD]")[0]
    else:
        raise InputError(f"{folder}: no released text tokenizer has {size} tokens; put the model's {TOKENIZER} here")
    if (found := tokenizer.get_vocab_size()) not in (size, size - 1):
        raise InputError(f"{folder}: its text tokenizer has {found} tokens, but the model {size}")
    return tokenizer


def _read_weights(folder: Path) -> tuple[Path, dict[str, Tensor]]:
    saved_in_training = sorted(folder.glob("*.ckpt"))
    if (folder / WEIGHTS).exists() or not saved_in_training:
        return folder / WEIGHTS, read_tensors(folder / WEIGHTS)[0]
    if len(saved_in_training) > 1:
        raise InputError(f"{folder} holds {', '.join(each.name for each in saved_in_training)}; keep one of them here")
    return saved_in_training[0], _averaged_weights(saved_in_training[0])


def _averaged_weights(path: Path) -> dict[str, Tensor]:
    """The authors sample from the moving averages. Those have no names, and come in the order of the parameters."""
    stored = foreign.load_torch_file(path, skip_objects=True)
    tensors = foreign.tensors_in(path, stored, "state_dict")
    if stored.get("ema") is None:
        return tensors
    names = [name for name in tensors if name != _FREQUENCIES]
    averages = stored["ema"].get("shadow_params") if isinstance(stored["ema"], dict) else None
    shapes = [tensors[name].shape for name in names]
    if not isinstance(averages, list) or [getattr(each, "shape", None) for each in averages] != shapes:
        raise InputError(f"{path}: ema.shadow_params does not match the parameters in state_dict")
    return tensors | dict(zip(names, averages, strict=True))


def _move(move: Transfer, options: _Options) -> dict[str, Tensor]:
    _check_rotation(move, options)
    move.tensor("backbone.vocab_embed.embedding", "backbone.embedding.weight")
    move.layer("backbone.sigma_map.mlp.0", "backbone.time.first")
    move.layer("backbone.sigma_map.mlp.2", "backbone.time.second")
    for index in range(options.n_blocks):
        for theirs, ours in _BLOCK_LAYERS.items():
            move.layer(f"backbone.blocks.{index}.{theirs}", f"backbone.transformer.blocks.{index}.{ours}")
    move.layer("backbone.output_layer.norm_final", "backbone.transformer.final_norm")
    move.layer("backbone.output_layer.adaLN_modulation", "backbone.transformer.final_modulation")
    move.tensor("backbone.output_layer.linear.weight", "backbone.head.weight")
    move.tensor("backbone.output_layer.linear.bias", "backbone.head_bias")
    return move.finish()


def _check_rotation(move: Transfer, options: _Options) -> None:
    """We compute these frequencies. They are also the only tensor that shows a wrong number of heads."""
    if (stored := move.take(_FREQUENCIES)) is None:
        return
    half = options.hidden_dim // options.n_heads // 2
    ours = _ROPE_BASE ** (-torch.arange(half) / half)
    if stored.shape != ours.shape or not torch.allclose(stored.float(), ours, rtol=1e-2):
        raise InputError(f"{move.path}: {_FREQUENCIES} is not that of {options.n_heads} heads at base {_ROPE_BASE:g}")


def _import_student(folder: Path, task_codec: TaskCodec | None) -> Checkpoint:
    student = _import("duo", folder, task_codec)
    assert student.tensors is not None
    tensors = {f"student.{name}": each for name, each in student.tensors.items()} | empty_unigram(student.layout)
    return replace(student, config=student.config | {"has_teacher": False}, tensors=tensors)


MDLM = Importer(partial(holds_dit, method="mdlm"), lambda _: _FILES, partial(_import, "mdlm"))
DUO = Importer(partial(holds_dit, method="duo"), lambda _: _FILES, partial(_import, "duo"))
DISTILLED_DUO = replace(DUO, read=_import_student, general=True)  # a released student looks like any DUO
