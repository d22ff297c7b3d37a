"""Making a large model's parameters where they are to live, so that no float32 copy of the whole ever exists."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_parameter_registration_hook

from harness.weights.lazy import InMemory, LazyTensors, Stored


@contextmanager
def parameters_made_on(device: torch.device, dtype: torch.dtype) -> Iterator[None]:
    """Each new parameter is converted before its layer initialises it. Buffers stay as they are."""
    thread = threading.get_ident()

    def convert(module: nn.Module, name: str, parameter: nn.Parameter) -> nn.Parameter:
        done = (parameter.device.type, parameter.dtype) == (device.type, dtype)  # such as one that is being tied
        if done or threading.get_ident() != thread or not parameter.is_floating_point():
            return parameter
        return nn.Parameter(parameter.detach().to(device, dtype), parameter.requires_grad)

    with register_module_parameter_registration_hook(convert):  # type: ignore[arg-type]
        yield


def misfits(model: nn.Module, tensors: LazyTensors) -> list[str]:
    """The names of the tensors that only one of the two has, or whose shapes differ."""
    wanted = {name: each.shape for name, each in model.state_dict().items()}
    found = {name: each.shape for name, each in tensors.stored.items()}
    return [name for name in wanted | found if wanted.get(name) != found.get(name)]


@torch.no_grad()
def fill(model: nn.Module, tensors: LazyTensors, device: torch.device, dtype: torch.dtype) -> None:
    """The largest go first, so that a tensor and its copy are held together while there is most room."""
    made: dict[Stored, nn.Parameter] = {}  # what is stored once stays tied
    for name, empty in sorted(model.named_parameters(remove_duplicate=False), key=lambda pair: -pair[1].numel()):
        stored = tensors.stored[name]
        if stored not in made:
            made[stored] = nn.Parameter(_loaded(stored, device, dtype), empty.requires_grad)
        owner, _, attribute = name.rpartition(".")
        setattr(model.get_submodule(owner), attribute, made[stored])
    for name, buffer in model.named_buffers():
        if name in tensors.stored:
            buffer.copy_(tensors[name])


def _loaded(stored: Stored, device: torch.device, dtype: torch.dtype) -> Tensor:
    if device.type == "meta":
        return torch.empty(stored.shape, device=device, dtype=dtype)
    # A view of a file would do on a CPU, but its pages could be dropped or rewritten while the clock runs.
    copy = not isinstance(stored, InMemory)
    return stored.read().to(device, dtype, copy=copy, memory_format=torch.contiguous_format)
