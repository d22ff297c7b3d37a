"""Any causal language model that transformers saved, kept in its own network."""

from pathlib import Path

import torch

from baselines.causal_lm import Stepper, ask_transformers, causal_config_type, context_of
from baselines.importers import pretrained
from baselines.importers.dit import holds_dit
from harness.data.text import TaskCodec
from harness.errors import InputError
from harness.weights.checkpoint import CONFIG, Checkpoint
from harness.weights.foreign import Importer, empty_unigram, refuse_misfits

_PROBE_TOLERANCE = 1e-3  # as a share of the size of the logits


def _recognises(folder: Path) -> bool:
    return "model_type" in pretrained.read_config(folder) and not holds_dit(folder)


def _files(folder: Path) -> list[str]:
    causal_config_type(pretrained.read_config(folder), str(folder / CONFIG))  # refused before gigabytes are fetched
    return pretrained.FILES


def _read(folder: Path, task_codec: TaskCodec | None) -> Checkpoint:
    stepper = _load(folder)
    text = stepper.model.config.get_text_config()
    eos = pretrained.eos_ids(folder, getattr(text, "eos_token_id", None), text.vocab_size)
    layout = pretrained.pretrained_layout(text.vocab_size, context_of(text), eos, task_codec)
    return Checkpoint(
        "causal_lm",
        {"architecture": stepper.model.config.to_dict(), "other_eos_ids": eos[1:] if layout.ends_at_eos else []},
        layout,
        stepper.state_dict(prefix="stepper.") | empty_unigram(layout),
        lambda: pretrained.text_tokenizer(folder, layout.vocab_size),
    )


def _load(folder: Path) -> Stepper:
    from transformers import AutoModelForCausalLM

    causal_config_type(pretrained.read_config(folder), str(folder / CONFIG))
    model, report = ask_transformers(
        AutoModelForCausalLM.from_pretrained,
        str(folder),
        folder,
        dtype=torch.float32,
        trust_remote_code=False,
        weights_only=True,
        output_loading_info=True,
    )
    refuse_misfits(folder, sorted(report["missing_keys"]), sorted(report["unexpected_keys"]))
    stepper = Stepper(model.eval())
    where = f"{folder} is not a causal language model that samples in padded batches"
    if not ask_transformers(_steps_agree, where, stepper):
        raise InputError(f"{where}: padding or the cache changes its logits")
    return stepper


@torch.no_grad()
def _steps_agree(stepper: Stepper) -> bool:
    """transformers also loads BERT, which looks ahead, and decoders that count positions from the padding."""
    padded, seen = torch.tensor([[3, 3, 5, 6, 7]]), torch.tensor([[0, 0, 1, 1, 1]])
    plain = stepper.model(input_ids=padded[:, 2:], attention_mask=seen[:, 2:], return_dict=True).logits[:, -2:]
    first, cache = stepper(padded[:, :-1], seen[:, :-1], None)
    stepped = torch.stack([first, stepper(padded[:, -1:], seen, cache)[0]], dim=1)
    return bool((stepped - plain).norm() <= _PROBE_TOLERANCE * (plain - plain.mean(-1, keepdim=True)).norm())


CAUSAL_LM = Importer(_recognises, _files, _read, general=True)
