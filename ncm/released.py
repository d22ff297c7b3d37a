"""The tensors of a released NCM model, moved onto our own modules."""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from harness.data.text import TaskCodec
from harness.errors import InputError
from harness.weights.checkpoint import Checkpoint
from harness.weights.foreign import Importer, Transfer, empty_unigram, load_torch_file, tensors_in, wanted_tensors
from ncm.config import NCMConfig, TokenizerConfig
from ncm.released_config import CONFIG, Release, holds_release, read_release
from ncm.released_text import ReleasedText
from ncm.resampling import level0_strides

_BLOCK_LAYERS = {
    "ln_1": "attention_norm",
    "attn.c_attn": "qkv",
    "attn.q_norm": "query_norm",
    "attn.k_norm": "key_norm",
    "attn.c_proj": "attention_out",
    "ln_2": "mlp_norm",
    "mlp.c_fc": "mlp_in",
    "mlp.c_proj": "mlp_out",
}


def import_release(
    folder: Path, task_codec: TaskCodec | None, eos_id: int | None = None, pad_id: int | None = None
) -> Checkpoint:
    """`eos_id` and `pad_id` override those of the text tokenizer."""
    release = read_release(folder)
    config = NCMConfig.parse(release.config, str(folder / CONFIG))
    text = ReleasedText(Path(os.path.realpath(folder)), release)
    layout = text.layout(eos_id, pad_id)
    loader = text.loader(layout, task_codec)
    empty = Checkpoint("ncm", release.config, layout, None, loader, release.generation.settings, source=str(folder))
    wanted, read = wanted_tensors(empty), cache(load_torch_file)

    def transfer(name: str) -> Transfer:
        return Transfer(folder / name, tensors_in(folder / name, read(folder / name), "model"), wanted)

    tensors = _tokenizer(transfer(release.checkpoints.tokenizer), config.tokenizer)
    tensors |= _generator(transfer(release.checkpoints.generator), release, config)
    tensors |= empty_unigram(layout)
    decoding = release.generation
    unigrams = {"picker.unigram": decoding.frequency_allowance, "generator.level0_counts": decoding.level0_unigram}
    for ours, pointer in unigrams.items():
        if pointer:
            name, _, keys = pointer.partition(":")
            tensors[ours] = _unigram(folder / name, read(folder / name), keys, len(wanted[ours]))
    return replace(empty, tensors=tensors, task=release.task_terms)


def _tokenizer(move: Transfer, config: TokenizerConfig) -> dict[str, Tensor]:
    move.ignore("vq.ema_*", "vq.codebook_hit_*")
    move.layer("encoder.wte", "tokenizer.embedding")
    move.tensor("encoder.wpe.weight", "tokenizer.encoder_positions")
    counts = {}
    for level, size in enumerate(config.codebook_sizes):
        move.tensor(f"vq.embeddings.{level}.weight", f"tokenizer.levels.{level}.codebook")
        move.layer(f"vq.quant_resi.{level}", f"tokenizer.levels.{level}.conv.taps", _conv_as_linear)
        counts[f"tokenizer.levels.{level}.counts"] = torch.ones(size)
    if config.level0_sampler != "pooled":
        _level0_sampler(move, config)
    move.tensor("decoder.wpe.weight", "tokenizer.decoder_positions")
    for index in range(config.decoder_depth):
        theirs = f"decoder.extra_blocks.{index - 1}" if index else "decoder.middle_block"
        _block(move, theirs, f"tokenizer.decoder.blocks.{index}")
    move.layer("decoder.ln_f", "tokenizer.decoder.final_norm")
    move.layer("decoder.output_layer", "tokenizer.output")
    return move.finish() | counts


def _level0_sampler(move: Transfer, config: TokenizerConfig) -> None:
    ours = "tokenizer.levels.0.learned"
    for stage, up_stride in enumerate(reversed(level0_strides(config))):
        # The norms between stages hold no tensors, but take up every other index.
        index = "" if config.level0_sampler == "single" else f".{2 * stage if config.cascade_norm else stage}"
        move.layer(f"vq.learned_down_l1{index}", f"{ours}.downs.{stage}", _conv_as_linear)
        move.tensor(f"vq.learned_up_l1{index}.weight", f"{ours}.ups.{stage}.weight", _transposed_conv_as_linear)
        move.tensor(f"vq.learned_up_l1{index}.bias", f"{ours}.ups.{stage}.bias", _repeated(up_stride))


def _generator(move: Transfer, release: Release, config: NCMConfig) -> dict[str, Tensor]:
    move.ignore("lvl_1L", "attn_mask_for_masking")
    their_first, our_first = int(not release.model.query_level0), int(config.level0 != "queries")
    move.layer("transformer.wte", "generator.projection")
    move.layer("transformer.wle", "generator.level_vectors", lambda vectors: vectors[our_first - their_first :])
    for index in range(config.depth):
        _block(move, f"transformer.blocks.{index}", f"generator.transformer.blocks.{index}")
    move.layer("transformer.ln_f", "generator.transformer.final_norm")
    move.tensor("l0_queries", "generator.queries")
    move.layer("lm_head_l0", "generator.prompt_head")
    move.layer("lm_heads.head", "generator.heads.shared")
    for level in range(their_first, len(config.tokenizer.levels)):
        for theirs, ours in _level_tensors(config, level - their_first, level).items():
            if level < our_first:
                move.take(theirs)
            else:
                move.tensor(theirs, f"generator.{ours}", _conv_as_linear if ours.endswith("taps.weight") else None)
    if config.level0 == "unigram":  # the stored unigram replaces whatever was trained to predict level 0
        if release.model.query_level0:
            move.take("l0_queries")
        if release.model.predict_level0:
            move.ignore("lm_head_l0.*")
    return move.finish()


def _level_tensors(config: NCMConfig, index: int, level: int) -> dict[str, str]:
    """Their names and ours for what the generator keeps for each level. They count from the first that has an input."""
    head, bias = f"lm_heads.{index}", f"heads.biases.{level}"
    names = {
        "linear": {f"{head}.weight": f"heads.own.{level}.weight"}
        | ({f"{head}.bias": bias} if config.head_bias else {}),
        "tied": {f"{head}.proj.weight": f"heads.own.{level}.weight", f"{head}.log_inv_T": f"heads.log_scales.{level}"},
        "shared": {f"lm_heads.biases.{index}": bias},
    }[config.head]
    if config.input_conv:
        names |= {f"post_upsample_convs.{index}.{part}": f"convs.{level}.taps.{part}" for part in ("weight", "bias")}
    return names


def _block(move: Transfer, theirs: str, ours: str) -> None:
    for their_layer, our_layer in _BLOCK_LAYERS.items():
        move.layer(f"{theirs}.{their_layer}", f"{ours}.{our_layer}")


def _conv_as_linear(weight: Tensor) -> Tensor:
    """[out, in, kernel] to [out, kernel * in]."""
    return weight.permute(0, 2, 1).flatten(1)


def _transposed_conv_as_linear(weight: Tensor) -> Tensor:
    """[in, out, kernel] to [kernel * out, in]."""
    return weight.permute(2, 1, 0).flatten(0, 1)


def _repeated(times: int) -> Callable[[Tensor], Tensor]:
    return lambda bias: bias.repeat(times)


def _unigram(path: Path, stored: Any, keys: str, size: int) -> Tensor:
    for key in keys.split("."):
        stored = stored.get(key) if isinstance(stored, dict) else None
    if not isinstance(stored, Tensor):
        raise InputError(f"{path}: the tensor {keys}, which the config points to, is missing; fetch the file again")
    if stored.shape != (size,) or not (stored.min() >= 0 and 0 < stored.sum() < torch.inf):
        raise InputError(f"{path}: {keys} is not a distribution over {size} choices; fetch the file again")
    return stored.double()


IMPORTER = Importer(holds_release, lambda folder: read_release(folder).files, import_release)
