"""What an operation is. It runs its plain definition unless a tuned engine has put a runner in charge."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import wraps
from typing import Any, Protocol, TypeVar, cast

import torch

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True, eq=False)
class Operation:
    definition: Callable[..., Any]
    kernel: str | None  # the module of `harness.kernels.gpu` that has a function of the same name
    compiles: bool  # whether the definition is worth compiling where no kernel runs
    in_training: bool  # whether tuned training compiles it


class Runner(Protocol):
    has_kernels: bool

    def run(self, operation: Operation, arguments: tuple[Any, ...]) -> Any: ...


_runner: ContextVar[Runner | None] = ContextVar("runner", default=None)


def operation(
    kernel: str | None = None, compiles: bool = True, in_training: bool = False
) -> Callable[[Function], Function]:
    """Declares an operation, which takes positional arguments only.

    Its kernel returns `NotImplemented` for a case that it does not cover.
    """

    def declare(definition: Function) -> Function:
        declared = Operation(definition, kernel, compiles, in_training)

        @wraps(definition)
        def call(*arguments: Any) -> Any:
            if torch.compiler.is_compiling() or (runner := _runner.get()) is None:
                return definition(*arguments)
            return runner.run(declared, arguments)

        return cast(Function, call)

    return declare


@contextmanager
def run_by(runner: Runner) -> Iterator[None]:
    token = _runner.set(runner)
    try:
        yield
    finally:
        _runner.reset(token)


def runner_in_charge() -> Runner | None:
    return _runner.get()


def kernels_in_use() -> bool:
    return not torch.compiler.is_compiling() and (runner := _runner.get()) is not None and runner.has_kernels
