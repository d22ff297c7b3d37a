"""The networks on one device. Models that name the same weights use the same tensors."""

import torch
from torch import nn

from harness.method import Method
from harness.nn.marks import drop_training_parts
from harness.weights.checkpoint import Checkpoint


class Networks:
    def __init__(self, seed: int, device: torch.device, dtype: torch.dtype) -> None:
        self._seed, self._device, self._dtype = seed, device, dtype
        self._weights: dict[str, dict[str, nn.Parameter]] = {}

    def model(self, checkpoint: Checkpoint) -> Method:
        """Each model has modules of its own, since an engine takes them over and a sampler may keep state in them."""
        key = repr((checkpoint.source, checkpoint.network_type, checkpoint.config, checkpoint.layout))
        if checkpoint.tensors is None or key not in self._weights:
            network = drop_training_parts(checkpoint.build_network(self._seed, self._device, self._dtype))
            self._weights[key] = dict(network.named_parameters(remove_duplicate=False))
        else:
            network = drop_training_parts(checkpoint.build_network(self._seed, torch.device("meta"), self._dtype))
            for name, parameter in self._weights[key].items():
                owner, _, attribute = name.rpartition(".")
                setattr(network.get_submodule(owner), attribute, parameter)
        return checkpoint.around(network)

    def clear(self) -> None:
        self._weights.clear()
