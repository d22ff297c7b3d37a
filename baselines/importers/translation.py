"""Moving a network that transformers saved onto our own backbone, one layer at a time."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import torch

from baselines.importers import pretrained
from harness.data.text import Layout
from harness.errors import InputError
from harness.weights.checkpoint import Checkpoint
from harness.weights.foreign import empty_unigram, refuse_misfits, wanted_tensors
from harness.weights.lazy import Joined, LazyTensors, Stored

Sources = Mapping[str, tuple[str, ...]]  # for each of our layers, the layers of theirs whose rows make it up


@dataclass(frozen=True)
class Names:
    """What a family of checkpoints calls its layers."""

    prefix: str  # of all names, or of all but the head's; a file may leave it out
    outer: Sources
    blocks: str
    in_block: Sources
    ignored: tuple[str, ...] = ()  # patterns of tensors that follow from the config
    transposed: bool = False  # the matrices of a block

    def of(self, ours: str) -> list[str]:
        layer, _, kind = ours.removeprefix("backbone.").rpartition(".")
        if layer in self.outer:
            return [f"{each}.{kind}" for each in self.outer[layer]]
        *_, index, part = layer.split(".")
        return [f"{self.blocks}.{index}.{each}.{kind}" for each in self.in_block[part]]


@dataclass(frozen=True)
class Translation:
    """Another project's config in our terms."""

    config: dict[str, Any]  # the keys of a `BackboneConfig`
    names: Names
    vocab_size: int
    context: int
    eos: int | list[int] | None
    bos: int | None = None


def onto_backbone(folder: Path, network: Translation, method: str, own: dict[str, Any], layout: Layout) -> Checkpoint:
    """`own` is the rest of the method's config. No weights are read, except to compare a tied head with its table."""
    names = network.names
    stored = {name.removeprefix(names.prefix): each for name, each in pretrained.stored_weights(folder).items()}
    stored = {name: each for name, each in stored.items() if not any(fnmatchcase(name, p) for p in names.ignored)}
    config, (head,), (table,) = network.config | own, names.of("head.weight"), names.of("embedding.weight")
    if config["tied_head"] and head in stored and table in stored:  # transformers too unties them if they differ
        config["tied_head"] = torch.equal(stored[head].read(), stored[table].read())
        if config["tied_head"]:
            del stored[head]
    size = layout.vocab_size
    empty = Checkpoint(
        method, config, layout, None, lambda: pretrained.text_tokenizer(folder, size), source=str(folder)
    )
    shapes = {name: each.shape for name, each in wanted_tensors(empty).items() if name.startswith("backbone.")}
    return replace(empty, tensors=_assembled(folder, stored, names, shapes) | empty_unigram(layout))


def _assembled(folder: Path, stored: dict[str, Stored], names: Names, shapes: dict[str, torch.Size]) -> LazyTensors:
    needed = dict.fromkeys(theirs for ours in shapes for theirs in names.of(ours))
    missing, unexpected = [each for each in needed if each not in stored], [e for e in stored if e not in needed]
    refuse_misfits(folder, missing, unexpected)
    joined = {}
    for ours, shape in shapes.items():
        sources = names.of(ours)
        joined[ours] = Joined(tuple(stored[each] for each in sources), names.transposed and ".blocks." in ours)
        if joined[ours].shape != shape:
            found = " and ".join(f"{each}, {list(stored[each].shape)}," for each in sources)
            raise InputError(f"{folder}: the shape of {found} does not fit the config")
    return LazyTensors(joined)
