"""Telling the name of a repository on the Hugging Face hub from a path."""

import re
from pathlib import Path

OLD_NAMES = {"gpt2": "openai-community/gpt2", "bert-base-uncased": "google-bert/bert-base-uncased"}

_HUB_ID = re.compile(r"[A-Za-z0-9][\w.-]*/[A-Za-z0-9][\w.-]*")
_FILE_SUFFIXES = (".pt", ".ckpt", ".bin", ".safetensors", ".json", ".yaml", ".yml")
_FOLDER_NAMES = ("checkpoints", "weights", "models", "runs", "out")


def is_hub_id(name: str, folder: Path = Path()) -> bool:
    """A mistyped path must not leave the machine, so anything that could be one, from `folder`, counts as one."""
    first = name.partition("/")[0]
    if (folder / first).exists() or first in _FOLDER_NAMES or name.endswith(_FILE_SUFFIXES):
        return False
    return name in OLD_NAMES or _HUB_ID.fullmatch(name) is not None
