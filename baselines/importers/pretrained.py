"""What any folder that transformers wrote says about text: its tokenizer, its special ids and its context."""

from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from harness.data.text import Layout, TaskCodec
from harness.errors import InputError
from harness.weights.checkpoint import CONFIG, read_json

_GENERATION_CONFIG = "generation_config.json"
FILES = [
    "model*.safetensors*|pytorch_model*.bin*",
    _GENERATION_CONFIG,
    "tokenizer*",
    "vocab.*",
    "merges.txt",
    "special_tokens_map.json",
    "added_tokens.json",
]
_FREE_PROMPT_LENGTH, _FREE_LENGTH = 896, 128  # where no task sets them


def read_config(folder: Path) -> dict[str, Any]:
    """Empty where the folder has none."""
    return read_json(folder / CONFIG) if (folder / CONFIG).is_file() else {}


def eos_ids(folder: Path, in_config: int | list[int] | None, vocab_size: int) -> list[int]:
    """The tokens that transformers' own sampler stops at."""
    path = folder / _GENERATION_CONFIG
    ids = read_json(path).get("eos_token_id", in_config) if path.is_file() else in_config
    return [each for each in (ids if isinstance(ids, list) else [ids]) if each is not None and 0 <= each < vocab_size]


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
    from harness.metrics.judge import load_auto_tokenizer  # transformers takes seconds to import

    tokenizer = getattr(load_auto_tokenizer(str(folder)), "backend_tokenizer", None)
    if tokenizer is None:
        raise InputError(f"{folder}: its text tokenizer exists only as Python code; add a tokenizer.json")
    if (size := tokenizer.get_vocab_size(with_added_tokens=False)) > vocab_size:
        raise InputError(f"{folder}: its text tokenizer has {size} tokens, but the model {vocab_size}")
    return tokenizer
