"""Marks that a method puts on its own functions. They change nothing until the harness applies an engine."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

from torch import nn

Function = TypeVar("Function", bound=Callable[..., Any])
Module = TypeVar("Module", bound=nn.Module)

GENERATOR = "generator"


@dataclass(frozen=True)
class Mark:
    graphed: bool = False
    compiled: bool = True
    role: str | None = None
    part: str | None = None  # where a profile books its time
    fused: bool = False  # where there are kernels, it runs as written and is not compiled
    small: bool = False  # it is compiled only where there are kernels
    constant: bool = False


def _marker(mark: Mark) -> Callable[[Function], Function]:
    def apply(function: Function) -> Function:
        function.mark = mark  # type: ignore[attr-defined]
        return function

    return apply


def network(role: str, in_parts: bool = False) -> Callable[[Function], Function]:
    """A network evaluation: compiled, and counted under `role`, once for each row of its first tensor argument.

    Calls in the `GENERATOR` role are the NFE. With `in_parts`, only the marked functions that it calls are compiled:
    a stack of like blocks then compiles in the time of one.
    """
    return _marker(Mark(compiled=not in_parts, role=role))


def compiled(function: Function) -> Function:
    """Tensor work that is worth compiling but is no network evaluation, such as an output head."""
    return _marker(Mark())(function)


def picking(function: Function) -> Function:
    """Compiled work that turns logits into tokens. A profile shows its time apart."""
    return _marker(Mark(part="picking"))(function)


def picking_by_operations(function: Function) -> Function:
    """Picking that only calls the operations of `harness.kernels`, each of which is compiled or runs its kernel."""
    return _marker(Mark(compiled=False, part="picking"))(function)


def fused(function: Function) -> Function:
    """Matrix products and the operations of `harness.kernels`. A CPU compiles it whole; a GPU runs their kernels."""
    return _marker(Mark(fused=True))(function)


def small(function: Function) -> Function:
    """A few small tensor operations. A GPU compiles them into fewer launches. On a CPU that would cost more time."""
    return _marker(Mark(small=True))(function)


def in_parts(function: Function) -> Function:
    """Only the marked functions and the operations that it calls are sped up. It is checked as a whole."""
    return _marker(Mark(compiled=False))(function)


def constant(function: Function) -> Function:
    """Tensors that follow from the weights and from hashable arguments alone. Both engines work them out once."""
    return _marker(Mark(compiled=False, constant=True))(function)


def graphed(function: Function) -> Function:
    """A region that a GPU replays as one CUDA graph.

    It draws no random numbers and reads no tensor on the host. Tensors are copied in and out. Any other argument
    must be hashable and selects the graph, so a `Cache` passes by reference and must come from another region,
    whose next call with the same shapes overwrites it.
    """
    return _marker(Mark(graphed=True, compiled=False))(function)


def training_only(module: Module) -> Module:
    """A part that sampling never uses, such as a teacher. The engine drops it, so that it takes no device memory."""
    module.training_only = True  # type: ignore[assignment]
    return module


def drop_training_parts(model: Module) -> Module:
    for name, module in list(model.named_modules()):
        if getattr(module, "training_only", False):
            model.set_submodule(name, nn.Identity())
    return model


def marked(model: nn.Module) -> Iterator[tuple[nn.Module, str, Mark]]:
    """Every marked function in `model`, as its owner, its name and its mark."""
    for module in model.modules():
        for name in dir(type(module)):
            mark = getattr(getattr(type(module), name, None), "mark", None)
            if isinstance(mark, Mark):
                yield module, name, mark
