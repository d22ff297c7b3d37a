"""CUDA graphs for the regions that a method marks as `graphed`: one for each shape and setting, replayed."""

import gc
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only, tree_unflatten

from harness.nn.cache import Cache, copy_all


@dataclass(frozen=True)
class _Captured:
    graph: torch.cuda.CUDAGraph
    inputs: list[Any]
    outputs: Any


class Graphs:
    def __init__(self) -> None:
        self.count, self.seconds = 0, 0.0
        self._shared_pool = torch.cuda.graph_pool_handle()
        self._stream = torch.cuda.Stream()

    def wrap(self, region: Callable[..., Any]) -> Callable[..., Any]:
        known: dict[tuple[Any, ...], _Captured] = {}
        homes: dict[Hashable, Cache] = {}  # by place in the result and shape, so few graphs read a cache

        def replay(*args: Any, **kwargs: Any) -> Any:
            if torch.cuda.current_stream() == self._stream:  # inside another region, whose graph will hold this one
                return region(*args, **kwargs)
            leaves, structure = tree_flatten((args, kwargs))
            key = (*kwargs, *((each.shape, each.dtype) if isinstance(each, Tensor) else each for each in leaves))
            if (captured := known.get(key)) is None:
                inputs = tree_map_only(Tensor, Tensor.clone, leaves)
                own_args, own_kwargs = tree_unflatten(inputs, structure)
                captured = known[key] = self._capture(lambda: region(*own_args, **own_kwargs), inputs, homes)
            copy_all(*([each for each in own if isinstance(each, Tensor)] for own in (captured.inputs, leaves)))
            captured.graph.replay()
            return tree_map_only(Tensor, Tensor.clone, captured.outputs)

        return replay

    def _capture(self, run: Callable[[], Any], inputs: list[Any], homes: dict[Hashable, Cache]) -> _Captured:
        """A cache outlives its replay, so the graph ends by copying it home, out of the shared scratch memory."""
        start = time.perf_counter()
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):  # compiles and autotunes, which a capture may not
            leaves = tree_leaves(run())
        caches = (each for each in leaves if isinstance(each, Cache))
        made: dict[Hashable, Cache] = {(index, cache.shape): cache for index, cache in enumerate(caches)}
        own_homes = {key: homes.get(key, cache) for key, cache in made.items()}
        in_order = iter(own_homes.values())
        copied_out = all(each is None or isinstance(each, Tensor | Cache) for each in leaves)
        graph = torch.cuda.CUDAGraph()
        with _no_collection(), torch.cuda.graph(graph, self._shared_pool if copied_out else None, self._stream):
            outputs = tree_map_only(Cache, lambda cache: next(in_order).copy_(cache), run())
        homes.update(own_homes)  # only now, or a capture that ran out of memory would keep them
        self.count += 1
        self.seconds += time.perf_counter() - start
        return _Captured(graph, inputs, outputs)


@contextmanager
def _no_collection() -> Iterator[None]:
    """Freeing an old graph in the middle of a capture is an error."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()
