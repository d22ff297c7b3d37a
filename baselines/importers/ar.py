"""The causal language models that our own transformer computes exactly: GPT-2, Llama, Qwen2 and Qwen3."""

from pathlib import Path

from baselines.importers import pretrained
from baselines.importers.gpt2 import translate_gpt2
from baselines.importers.llama import FAMILIES, translate_llama
from baselines.importers.translation import Translation, onto_backbone
from baselines.parts.left_to_right import check_context
from harness.data.text import TaskCodec
from harness.errors import InputError
from harness.weights.checkpoint import CONFIG, Checkpoint
from harness.weights.foreign import Importer

_TRANSLATORS = {"gpt2": translate_gpt2} | dict.fromkeys(FAMILIES, translate_llama)


def _recognises(folder: Path) -> bool:
    return pretrained.model_type(folder) in _TRANSLATORS


def _translate(folder: Path) -> Translation:
    return _TRANSLATORS[pretrained.model_type(folder)](pretrained.read_config(folder), CONFIG)


def _obstacle(folder: Path) -> str:
    try:
        _translate(folder)
    except InputError as error:
        return str(error)
    return ""


def _read(folder: Path, task_codec: TaskCodec | None) -> Checkpoint:
    network = _translate(folder)
    eos = pretrained.eos_ids(folder, network.eos, network.vocab_size)
    layout = pretrained.pretrained_layout(network.vocab_size, network.context, eos, task_codec)
    check_context(layout, network.context, str(folder))
    own = {"continues_prompt": True} | pretrained.other_ends(eos, layout)
    if network.bos in range(network.vocab_size) and network.bos != layout.eos_id:
        own["bos_id"] = network.bos
    return onto_backbone(folder, network, "ar", own, layout)


AR = Importer(_recognises, lambda _: pretrained.FILES, _read, obstacle=_obstacle)
