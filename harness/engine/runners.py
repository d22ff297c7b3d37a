"""How the tuned engine, and tuned training, run the operations of `harness.kernels`."""

from collections import defaultdict
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any

import torch

from harness.engine import compiler
from harness.kernels.operation import Operation


class SamplingRunner:
    """An operation runs its kernel where that covers the case, and else its definition, compiled if that pays."""

    def __init__(self, has_kernels: bool) -> None:
        self.has_kernels = has_kernels
        self.routes: defaultdict[str, set[str]] = defaultdict(set)  # how each operation that has a kernel ran

    def run(self, operation: Operation, arguments: tuple[Any, ...]) -> Any:
        if self.has_kernels and operation.kernel:
            result, routes = _kernel(operation)(*arguments), self.routes[operation.definition.__name__]
            if result is not NotImplemented:
                routes.add("kernel")
                return result
            routes.add("compiled" if operation.compiles else "plain")
        return (_compiled(operation) if operation.compiles else operation.definition)(*arguments)


class TrainingRunner:
    """Compiles a block's work before attention and after it. All blocks, passes and stages share the two results.

    Attention itself is one library call, and compiling it would only add a variant for each kind of mask and cache.
    """

    has_kernels = False

    def run(self, operation: Operation, arguments: tuple[Any, ...]) -> Any:
        return (_compiled_with_gradients(operation) if operation.in_training else operation.definition)(*arguments)


@cache
def _kernel(operation: Operation) -> Callable[..., Any]:
    return getattr(import_module(f"harness.kernels.gpu.{operation.kernel}"), operation.definition.__name__)


@cache
def _compiled(operation: Operation) -> Callable[..., Any]:
    return compiler.compile_function(operation.definition)


@cache
def _compiled_with_gradients(operation: Operation) -> Callable[..., Any]:
    compiler.configure()
    return compiler.with_fixed_widths(torch.compile(operation.definition, dynamic=True))
