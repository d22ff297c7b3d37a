"""Inductor, held to rules.

Left alone, it sizes a kernel for the first shape that it meets, picks among a few such by a stopwatch, and keeps that
choice in its cache for every later shape and run. Here a launch follows from the kernel's fixed sizes alone.
"""

import hashlib
from pathlib import Path
from typing import Any

import torch
from torch._inductor.choices import InductorChoices
from torch._inductor.codegen.triton import FixedTritonConfig
from torch._inductor.compile_fx import compile_fx
from torch._inductor.runtime.runtime_utils import next_power_of_2
from torch._inductor.virtualized import V

_BY_FIRST_SHAPE_OR_STOPWATCH = {
    "split_reductions": False,
    "shape_padding": False,
    "dynamic_scale_rblock": False,
    "triton.max_tiles": 1,
    "triton.coalesce_tiling_analysis": False,
    "triton.mix_order_reduction": False,
    "cpp.min_chunk_size": 0,  # or a loop that was short at first would stay on one thread
}
_QUICKER_CALLS = {"size_asserts": False}  # the guards have already checked every input
_RULES_VERSION = hashlib.sha256(Path(__file__).read_bytes()).hexdigest()  # the cache must not outlive a rule
_PER_PROGRAM, _PER_WARP = 1024, 256  # elements
_LONGEST_STRETCH = 4096  # of a reduction, in registers at once


class _Rules(InductorChoices):
    def triton_kernel_kwargs(self, kernel_cls: Any, features: Any, groups: Any, kernel_kwargs: Any) -> Any:
        if not features.is_reduction():
            return kernel_kwargs | {"fixed_config": FixedTritonConfig({"XBLOCK": _PER_PROGRAM, "num_warps": 4})}
        length = V.graph.sizevars.simplify(features.reduction_numel)
        stretch = next_power_of_2(int(length)) if length.is_number else _PER_WARP
        at_once = kernel_kwargs.get("override_persistent_reduction", length.is_number and stretch <= _LONGEST_STRETCH)
        stretch = stretch if at_once else min(stretch, _LONGEST_STRETCH)
        config = {"XBLOCK": max(_PER_PROGRAM // stretch, 1), "num_warps": min(max(stretch // _PER_WARP, 4), 16)}
        fixed = FixedTritonConfig(config if at_once else config | {"R0_BLOCK": stretch})
        return kernel_kwargs | {"fixed_config": fixed, "override_persistent_reduction": at_once}


def compile_by_rule(module: torch.fx.GraphModule, inputs: list[Any]) -> Any:
    own_cache = torch.compiler.config.patch(cache_key_tag=_RULES_VERSION)  # type: ignore[attr-defined]
    with V.set_choices_handler(_Rules()), own_cache:
        return compile_fx(module, inputs, config_patches=_BY_FIRST_SHAPE_OR_STOPWATCH | _QUICKER_CALLS)
