"""A model at rest, and our own folder format for it: `config.json`, `model.safetensors`, `tokenizer.json`."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from tokenizers import Tokenizer
from torch import Tensor

from harness import registry
from harness.errors import InputError
from harness.files import read_text
from harness.method import Method
from harness.nn.marks import drop_training_parts
from harness.schema import Schema
from harness.store.atomic import write_bytes
from harness.store.hub import read_tokenizer
from harness.text import Codec, Layout

FORMAT = "ncm-bench checkpoint"
FORMAT_VERSION = 1
CONFIG, WEIGHTS, TOKENIZER = "config.json", "model.safetensors", "tokenizer.json"
PROGRESS = "progress.safetensors"  # stands in their place while the model trains


@dataclass(frozen=True)
class Checkpoint:
    method: str
    config: dict[str, Any]
    layout: Layout
    tensors: dict[str, Tensor] | None  # None for random weights
    load_tokenizer: Callable[[], Tokenizer]  # called only when there is text to handle
    settings: dict[str, Any] = field(default_factory=dict)  # the model's own defaults
    training: dict[str, Any] | None = None
    source: str = ""

    @property
    def method_type(self) -> type[Method]:
        return registry.resolve("method", self.method)

    def build(self, seed: int = 0) -> Method:
        """The model in float32, ready to evaluate."""
        config = self.method_type.config_type.parse(self.config, f"{self.source}: config")
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            model = self.method_type(config, self.layout)
        if self.tensors is not None:
            try:
                model.load_state_dict(self.tensors)
            except RuntimeError as error:
                problems = " ".join(str(error).split()[6:])
                raise InputError(f"{self.source}: the weights do not fit the config: {problems}") from None
        return model.eval()

    def count_parameters(self) -> int:
        """Building the model also shows that the config is valid and that the weights fit it."""
        with torch.device("meta" if self.tensors is None else "cpu"):
            return sum(each.numel() for each in drop_training_parts(self.build()).parameters())

    def codec(self) -> Codec:
        return Codec(self.load_tokenizer(), self.layout)

    def digest(self) -> str | None:
        return None if self.tensors is None else _digest(self.tensors)


class _Manifest(Schema):
    format: str
    format_version: int
    method: str
    config: dict[str, Any]
    layout: Layout
    training: dict[str, Any] | None
    weights_sha256: str


def _digest(tensors: dict[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        digest.update(name.encode())
        digest.update(tensor.cpu().reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def tensor_bytes(tensors: dict[str, Tensor], metadata: dict[str, str] | None = None) -> bytes:
    """They are copied, because the format refuses tensors that share memory, as tied weights do."""
    return save({name: each.detach().to("cpu", copy=True).contiguous() for name, each in tensors.items()}, metadata)


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    """The tensors of a safetensors file, and its metadata."""
    try:
        with safe_open(path, "pt") as file:
            return {name: file.get_tensor(name) for name in file.keys()}, file.metadata() or {}  # noqa: SIM118
    except FileNotFoundError:
        raise InputError(f"{path}: the weights file is missing; copy or train the model again") from None
    except (SafetensorError, OSError) as error:
        raise InputError(f"{path}: truncated or damaged ({error}); copy or train the model again") from None


def read_json(path: Path) -> dict[str, Any]:
    try:
        data = json.loads(read_text(path))
    except ValueError as error:
        raise InputError(f"{path}: truncated or damaged ({error}); copy or train the model again") from None
    if not isinstance(data, dict):
        raise InputError(f"{path}: expected a JSON object")
    return data


def holds_checkpoint(folder: Path) -> bool:
    return (folder / CONFIG).is_file() and read_json(folder / CONFIG).get("format") == FORMAT


def write_checkpoint(folder: Path, checkpoint: Checkpoint) -> None:
    """The config goes last, so a folder that has one is whole."""
    assert checkpoint.tensors is not None
    write_bytes(folder / WEIGHTS, tensor_bytes(checkpoint.tensors))
    manifest = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "method": checkpoint.method,
        "config": checkpoint.config,
        "layout": asdict(checkpoint.layout),
        "training": checkpoint.training,
        "weights_sha256": checkpoint.digest(),
    }
    for name, text in (TOKENIZER, checkpoint.load_tokenizer().to_str()), (CONFIG, json.dumps(manifest, indent=1)):
        write_bytes(folder / name, f"{text}\n".encode())


def read_checkpoint(folder: Path, method: str | None = None) -> Checkpoint:
    """A checkpoint may name its method by short name only: a path to code must come from the user, as `method`."""
    data = read_json(folder / CONFIG)
    if data.get("format_version") != FORMAT_VERSION:
        version = data.get("format_version")
        raise InputError(f"{folder}: checkpoint format {version} is not one that this release reads; upgrade ncm-bench")
    manifest = _Manifest.parse(data, str(folder / CONFIG))
    if ":" in manifest.method:
        if method is None or ":" not in method:
            raise InputError(f"{folder} was trained with the plug-in {manifest.method}; name that as its method")
    elif method is None:
        method = manifest.method
    elif registry.resolve("method", method) is not registry.resolve("method", manifest.method):
        raise InputError(f"{folder} holds weights for the method {manifest.method}, not {method}")
    tensors, _ = read_tensors(folder / WEIGHTS)
    if _digest(tensors) != manifest.weights_sha256:
        raise InputError(f"{folder / WEIGHTS}: damaged, or not the weights that {CONFIG} describes; copy it again")
    return Checkpoint(
        method,
        manifest.config,
        manifest.layout,
        tensors,
        lambda: read_tokenizer(folder / TOKENIZER),
        training=manifest.training,
        source=str(folder),
    )
