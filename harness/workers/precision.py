"""What `precision: auto` means for a run, given its models."""

from dataclasses import replace

import torch

from harness.weights.checkpoint import Checkpoint
from harness.workers.executor import Setup
from harness.workers.workload import LoadedModel


def with_precision(setups: list[Setup], models: dict[str, LoadedModel]) -> list[Setup]:
    """On a CPU, a transformers model is scored with the weights that it was stored with, whatever the CPU can do.

    All of a run's cells have one precision, so the other models follow.
    """
    if (setups[0].device, setups[0].precision) != ("cpu", "auto"):
        return setups
    if not any(_changed_by_bfloat16(each.checkpoint) for each in models.values()):
        return setups
    return [replace(each, precision="float32") for each in setups]


def _changed_by_bfloat16(checkpoint: Checkpoint) -> bool:
    if not (checkpoint.layout.continues_prompt and checkpoint.tensors):
        return False
    weights = (each for each in checkpoint.tensors.values() if each.is_floating_point())
    return any(not torch.equal(each, each.bfloat16().to(each.dtype)) for each in weights)
