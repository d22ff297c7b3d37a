"""The untimed pass that counts a sampler's network calls and FLOPs, and checks compiled code against eager code.

It follows the engine's own path with the timed seed, so it counts what the clock will see. A marked function is run
eagerly, on copies, once for each new set of shapes. That gives its cost, and the outputs that it must match.
"""

import copy
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import _disable_current_modes

from harness.engine.engine import Engine, Marked
from harness.measure.flops import FlopCounter

# The size of the difference from eager, as a share of the size of the output.
TOLERANCE = {torch.float32: 1e-3, torch.bfloat16: 5e-2}
_MOST_CHANGED_IDS = 0.1  # rounding can tip a near tie
# A network is compared again at these calls of one shape. Its first input can hide a fault, as all masks do.
_RECHECKED = (4, 16, 64)
_COMPARED_AT_ONCE = 2**26  # numbers


class AuditError(Exception):
    """The network's outputs cannot be trusted."""


@dataclass
class Cost:
    flops: int = 0
    calls: Counter[str] = field(default_factory=Counter)  # rows evaluated, by role


def audit(engine: Engine, job: Callable[[], object]) -> Cost:
    auditor = _Auditor(engine)
    with engine.intercepted(auditor), _stance(engine, "force_eager"), FlopCounter() as between_calls:
        job()
    return Cost(auditor.total.flops + between_calls.flops, auditor.total.calls)


def _stance(engine: Engine, stance: str) -> AbstractContextManager[Any]:
    """Code that a method compiles for itself would be left uncompiled for good if it were first met while counting."""
    return torch.compiler.set_stance(stance) if engine.tuned else nullcontext()


class _Auditor:
    def __init__(self, engine: Engine) -> None:
        self.engine, self.total = engine, Cost()
        self._known: dict[Hashable, Cost] = {}
        self._calls: Counter[Hashable] = Counter()
        self._counting: Counter[str] | None = None  # set during an eager run for counting
        self._running = False

    def __call__(self, function: Marked, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if function.mark.graphed:
            return function.plain(*args, **kwargs)
        if self._running:
            return function.fast(*args, **kwargs)
        if self._counting is not None:
            return self._count(function, args, kwargs, self._counting)
        with _disable_current_modes():
            key = (function, *map(_signature, _leaves((args, kwargs))))
            if function.mark.part and _has_nan(args):
                raise AuditError(f"{function.name} was given NaN logits")
            copies = None
            self._calls[key] += 1
            if key not in self._known or (self.engine.tuned and function.mark.role and self._calls[key] in _RECHECKED):
                cost = self._known[key] = Cost()
                with FlopCounter() as counter:
                    expected = self._count(function, *(copies := _copied(args, kwargs)), cost.calls)
                cost.flops = counter.flops
            self._running = True
            with _stance(self.engine, "default"):
                result = function.fast(*args, **kwargs)
            self._running = False
            if _has_nan(result):
                raise AuditError(f"{function.name} gave NaN")
            if copies and self.engine.tuned:  # a function with no result works by writing to a cache
                fast, eager = ((args, kwargs), copies) if result is None else (result, expected)
                _compare(function.name, fast, eager, TOLERANCE[self.engine.dtype])
        self.total.flops += self._known[key].flops
        self.total.calls += self._known[key].calls
        return result

    def _count(self, function: Marked, args: tuple[Any, ...], kwargs: dict[str, Any], calls: Counter[str]) -> Any:
        """A network that runs other networks counts once for each of them, under its own role."""
        inner: Counter[str] = Counter()
        outer, self._counting = self._counting, inner
        result = function.plain(*args, **kwargs)
        self._counting = outer
        if function.mark.role is None:
            calls.update(inner)
        else:
            calls[function.mark.role] += inner.total() or len(next(_tensors((args, kwargs))))
        return result


def _copied(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Weights are only read, so they are shared."""
    weights = (each for each in _leaves((args, kwargs)) if isinstance(each, nn.Module | nn.Parameter))
    return copy.deepcopy((args, kwargs), {id(each): each for each in weights})


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple | dict):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _leaves(each)
    elif hasattr(value, "__dict__") and not isinstance(value, Tensor | nn.Module | type):
        yield from _leaves(vars(value))
    else:
        yield value


def _tensors(value: Any) -> Iterator[Tensor]:
    return (each for each in _leaves(value) if isinstance(each, Tensor))


def _signature(leaf: Any) -> Hashable:
    return (leaf.shape, leaf.dtype) if isinstance(leaf, Tensor) else leaf if isinstance(leaf, Hashable) else repr(leaf)


def _has_nan(value: Any) -> bool:
    """A maximum is NaN if any number is, and takes no memory."""
    tops = [each.amax().float() for each in _tensors(value) if each.is_floating_point() and each.numel()]
    return bool(tops) and bool(torch.stack(tops).isnan().any())


def _relative_error(fast: Tensor, eager: Tensor) -> float:
    """A few rows at a time, because float32 copies of a large batch's logits would not fit the device."""
    fast, eager = torch.atleast_1d(fast, eager)
    rows = max(len(fast) * _COMPARED_AT_ONCE // max(fast.numel(), 1), 1)
    norms = []
    for parts in zip(fast.split(rows), eager.split(rows), strict=True):
        # Logits that rule a token out would drown the rest.
        ours, wanted = (each.float().masked_fill(each < -1e30, 0) for each in parts)
        norms.append(torch.stack([(ours - wanted).norm(), wanted.norm()]))
    error, size = torch.stack(norms).norm(dim=0)
    return float(error / size.clamp(min=1e-30))


def _compare(name: str, result: Any, expected: Any, tolerance: float) -> None:
    for fast, eager in zip(_tensors(result), _tensors(expected), strict=True):
        if fast.shape != eager.shape:
            raise AuditError(f"compiled {name} gives shape {list(fast.shape)}, and eager {list(eager.shape)}")
        if fast.is_floating_point():
            error, limit = _relative_error(fast, eager), tolerance
        else:
            error, limit = int((fast != eager).sum()) / max(fast.numel(), 1), _MOST_CHANGED_IDS
        if not error <= limit:
            raise AuditError(f"compiled {name} differs from eager by {error:.2%}, and the limit is {limit:.2%}")
