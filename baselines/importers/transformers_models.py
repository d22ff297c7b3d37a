"""Models that transformers saved and that stay in its networks: causal, masked and encoder-decoder."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map

from baselines.causal_lm import Stepper
from baselines.encoder_lm import positions_of
from baselines.importers import pretrained
from baselines.importers.dit import holds_dit
from baselines.parts.transformers_models import (
    CAUSAL,
    ENCODER_DECODER,
    MASKED,
    ask_transformers,
    config_type,
    context_of,
    vocab_size_of,
)
from harness.data.text import Layout, TaskCodec
from harness.errors import InputError
from harness.weights.checkpoint import CONFIG, Checkpoint
from harness.weights.foreign import Importer, empty_unigram, refuse_misfits
from harness.weights.lazy import LazyTensors

_PROBE_TOLERANCE = 1e-3  # as a share of the size of the logits
_HALVES = (torch.bfloat16, torch.float16)
_OTHER_HEADS = ("pooler.", "seq_relationship.", "sop_classifier.")  # that masked models are pretrained with


def _kind_of(folder: Path) -> str | None:
    config = pretrained.read_config(folder)
    if "model_type" not in config or holds_dit(folder):
        return None
    if config.get("is_encoder_decoder"):
        return ENCODER_DECODER
    classes = config.get("architectures") or ()
    return MASKED if any(str(each).endswith(("ForMaskedLM", "ForPreTraining")) for each in classes) else CAUSAL


def _files(kind: str, folder: Path) -> list[str]:
    config_type(pretrained.read_config(folder), str(folder / CONFIG), kind)  # refused before gigabytes are fetched
    return pretrained.FILES


def _load(kind: str, folder: Path) -> Any:
    import transformers

    _files(kind, folder)
    model, report = ask_transformers(
        getattr(transformers, kind).from_pretrained,
        str(folder),
        folder,
        dtype=_stored_precision(folder),
        trust_remote_code=False,
        weights_only=True,
        output_loading_info=True,
    )
    idle = _OTHER_HEADS if kind == MASKED else ()
    unexpected = [name for name in report["unexpected_keys"] if not any(each in name for each in idle)]
    refuse_misfits(folder, sorted(report["missing_keys"]), sorted(unexpected))
    return model.eval()


def _stored_precision(folder: Path) -> torch.dtype:
    """One that holds every weight exactly. The config's own `dtype` is often not that of the files."""
    tensors = (each.read() for each in pretrained.stored_weights(folder).values())
    found = {each.dtype for each in tensors if each.is_floating_point()}
    return found.pop() if len(found) == 1 else torch.float32


def _checkpoint(
    method: str, config: dict[str, Any], layout: Layout, tensors: dict[str, Tensor], folder: Path
) -> Checkpoint:
    weights = LazyTensors.of(tensors) | empty_unigram(layout)
    return Checkpoint(method, config, layout, weights, lambda: pretrained.text_tokenizer(folder, layout.vocab_size))


def _read_causal(folder: Path, task_codec: TaskCodec | None) -> Checkpoint:
    stepper = Stepper(_load(CAUSAL, folder))
    where = f"{folder} is not a causal language model that samples in padded batches"
    if not ask_transformers(_steps_agree, where, stepper):
        raise InputError(f"{where}: padding or the cache changes its logits")
    text = stepper.model.config.get_text_config()
    eos = pretrained.eos_ids(folder, getattr(text, "eos_token_id", None), text.vocab_size)
    layout = pretrained.pretrained_layout(text.vocab_size, context_of(text), eos, task_codec)
    config = {"architecture": stepper.model.config.to_dict()} | pretrained.other_ends(eos, layout)
    return _checkpoint("causal_lm", config, layout, stepper.state_dict(prefix="stepper."), folder)


class _InFloat32(TorchFunctionMode):
    """Widens each weight only while it is used."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        def widened(value: Any) -> Any:
            if isinstance(value, torch.dtype) and value in _HALVES:
                return torch.float32
            return value.float() if isinstance(value, Tensor) and value.dtype in _HALVES else value

        return function(*tree_map(widened, args), **tree_map(widened, kwargs or {}))


@torch.no_grad()
def _steps_agree(stepper: Stepper) -> bool:
    """transformers also loads BERT, which looks ahead, and decoders that count positions from the padding."""
    padded, seen = torch.tensor([[3, 3, 5, 6, 7]]), torch.tensor([[0, 0, 1, 1, 1]])
    with _InFloat32():
        plain = stepper.model(input_ids=padded[:, 2:], attention_mask=seen[:, 2:], return_dict=True).logits[:, -2:]
        first, cache = stepper(padded[:, :-1], seen[:, :-1], None)
        stepped = torch.cat([first, stepper(padded[:, -1:], seen, cache)[0]], dim=1)
    return bool((stepped - plain).norm() <= _PROBE_TOLERANCE * (plain - plain.mean(-1, keepdim=True)).norm())


def _read_masked(folder: Path, task_codec: TaskCodec | None) -> Checkpoint:
    model = _load(MASKED, folder)
    size, stated = vocab_size_of(model.config), getattr(model.config, "eos_token_id", None)
    eos = pretrained.eos_ids(folder, stated, size) or pretrained.special_ids(folder, "sep_token", size)
    layout = pretrained.pretrained_layout(size, positions_of(model), eos, task_codec)
    config = {"architecture": pretrained.read_config(folder), "mask_id": pretrained.mask_id(folder, size)}
    config |= pretrained.other_ends(eos, layout)
    return _checkpoint("encoder_lm", config, layout, model.state_dict(prefix="model."), folder)


def _read_encoder_decoder(folder: Path, task_codec: TaskCodec | None) -> Checkpoint:
    model = _load(ENCODER_DECODER, folder)
    size, asked = vocab_size_of(model.config), model.generation_config
    eos = pretrained.eos_ids(folder, asked.eos_token_id, size)
    layout = pretrained.pretrained_layout(size, context_of(model.config), eos, task_codec)
    start = asked.bos_token_id if asked.decoder_start_token_id is None else asked.decoder_start_token_id
    if not isinstance(start, int):
        raise InputError(f"{folder / CONFIG}: it does not say which token opens an output; add decoder_start_token_id")
    opening = [start] if asked.forced_bos_token_id is None else [start, asked.forced_bos_token_id]
    config = {"architecture": pretrained.read_config(folder), "opening_ids": opening}
    config |= pretrained.other_ends(eos, layout)
    layout = replace(layout, continues_prompt=False)
    return _checkpoint("encoder_decoder", config, layout, model.state_dict(prefix="model."), folder)


def _importer(kind: str, read: Callable[[Path, TaskCodec | None], Checkpoint]) -> Importer:
    return Importer(lambda folder: _kind_of(folder) == kind, partial(_files, kind), read, general=True)


CAUSAL_LM = _importer(CAUSAL, _read_causal)
ENCODER_LM = _importer(MASKED, _read_masked)
ENCODER_DECODER_LM = _importer(ENCODER_DECODER, _read_encoder_decoder)
