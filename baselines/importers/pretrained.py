"""What any folder that transformers wrote holds: its weights, its tokenizer, its special ids and its context."""

from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from baselines.parts.transformers_models import ask_transformers
from harness.data.text import Layout, TaskCodec
from harness.errors import InputError
from harness.weights.checkpoint import CONFIG, TOKENIZER, WEIGHTS, read_json
from harness.weights.foreign import load_torch_file, tensors_in
from harness.weights.lazy import LazyTensors, Stored, list_tensors

_GENERATION_CONFIG = "generation_config.json"
_PICKLED_WEIGHTS = "pytorch_model.bin"
FILES = [
    "model*.safetensors*|pytorch_model*.bin*",
    _GENERATION_CONFIG,
    "tokenizer*",
    "chat_template.*",
    "vocab.*",
    "merges.txt",
    "special_tokens_map.json",
    "added_tokens.json",
]
_FREE_PROMPT_LENGTH, _FREE_LENGTH = 896, 128  # where no task sets them


def read_config(folder: Path) -> dict[str, Any]:
    """Empty where the folder has none."""
    return read_json(folder / CONFIG) if (folder / CONFIG).is_file() else {}


def model_type(folder: Path) -> str:
    return str(read_config(folder).get("model_type"))


def stored_weights(folder: Path) -> dict[str, Stored]:
    """Safetensors come before pickles, and one file before shards, as in transformers."""
    pickled = not any(folder.glob(f"{WEIGHTS}*")) and any(folder.glob(f"{_PICKLED_WEIGHTS}*"))
    whole = folder / (_PICKLED_WEIGHTS if pickled else WEIGHTS)
    stored: dict[str, Stored] = {}
    for path in [whole] if whole.exists() else _shards(whole):
        stored |= LazyTensors.of(tensors_in(path, load_torch_file(path))).stored if pickled else list_tensors(path)
    return stored


def _shards(whole: Path) -> list[Path]:
    index = whole.with_name(f"{whole.name}.index.json")
    if not index.exists():
        return sorted(whole.parent.glob(f"{whole.stem}-*{whole.suffix}")) or [whole]
    files = read_json(index).get("weight_map")
    if not isinstance(files, dict) or any(Path(str(each)).name != each for each in files.values()):
        raise InputError(f"{index}: its weight_map must name files of this folder; fetch it again")
    return [whole.with_name(name) for name in sorted(set(files.values()))]


def eos_ids(folder: Path, in_config: int | list[int] | None, vocab_size: int) -> list[int]:
    """The tokens that transformers' own sampler stops at."""
    path = folder / _GENERATION_CONFIG
    ids = read_json(path).get("eos_token_id", in_config) if path.is_file() else in_config
    return [each for each in (ids if isinstance(ids, list) else [ids]) if each is not None and 0 <= each < vocab_size]


def other_ends(eos: list[int], layout: Layout) -> dict[str, Any]:
    """The key of a method's config for the ends other than the layout's, if there are any."""
    return {"other_eos_ids": eos[1:]} if eos[1:] and layout.ends_at_eos else {}


def special_ids(folder: Path, role: str, vocab_size: int) -> list[int]:
    """The id of the tokenizer's token for a `role` such as `mask_token`, if it has one."""
    found = getattr(_transformers_tokenizer(folder), f"{role}_id")
    return [found] if found in range(vocab_size) else []


def mask_id(folder: Path, vocab_size: int) -> int:
    stated = read_config(folder).get("mask_token_id")
    for found in special_ids(folder, "mask_token", vocab_size) if stated is None else [stated]:
        return found
    raise InputError(f"{folder}: neither its config nor its tokenizer names the mask; add mask_token_id to {CONFIG}")


def pretrained_layout(vocab_size: int, context: int | None, eos: list[int], task_codec: TaskCodec | None) -> Layout:
    """The model's own tokens, at the task's lengths. Padding is told by length, so it needs no token of its own."""
    if task_codec:
        task = task_codec().layout
        prompt_length, length, packed = task.prompt_length, task.length, task.packed
    else:
        context = context or _FREE_PROMPT_LENGTH + _FREE_LENGTH
        length, packed = min(_FREE_LENGTH, context // 2), False
        prompt_length = min(_FREE_PROMPT_LENGTH, context - length)
    eos_id = eos[0] if eos else None
    return Layout(vocab_size, prompt_length, length, eos_id, eos_id or 0, packed, continues_prompt=True)


def text_tokenizer(folder: Path, vocab_size: int) -> Tokenizer:
    """It opens prompts with a BOS wherever transformers would."""
    tokenizer = getattr(_transformers_tokenizer(folder), "backend_tokenizer", None)
    if tokenizer is None:
        raise InputError(f"{folder}: its text tokenizer exists only as Python code; add a tokenizer.json")
    if (size := tokenizer.get_vocab_size(with_added_tokens=False)) > vocab_size:
        raise InputError(f"{folder}: its text tokenizer has {size} tokens, but the model {vocab_size}")
    return tokenizer


def _transformers_tokenizer(folder: Path) -> Any:
    import transformers  # it takes seconds

    from harness.metrics.judge import load_auto_tokenizer

    if model_type(folder) in transformers.CONFIG_MAPPING:
        return load_auto_tokenizer(str(folder))
    # The class that the folder names may be its own code. Dream's splits text as Qwen2's does.
    if (folder / TOKENIZER).is_file():
        reader = transformers.PreTrainedTokenizerFast
    elif model_type(folder) == "Dream" and (folder / "vocab.json").is_file():
        reader = transformers.Qwen2Tokenizer
    else:
        raise InputError(f"{folder} has no text tokenizer; put the model's {TOKENIZER} beside its weights")
    return ask_transformers(reader.from_pretrained, f"{folder}: its text tokenizer", folder, trust_remote_code=False)
