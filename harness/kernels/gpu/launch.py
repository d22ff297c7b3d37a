"""What every kernel's launch shares."""

from functools import cache
from typing import TypeAlias

import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

Pointer: TypeAlias = tl.tensor  # or `None`, in which case the code that uses it is left out
Value: TypeAlias = tl.tensor  # a number, or a tile of them


def _architecture() -> int:
    return triton.runtime.driver.active.get_current_target().arch


@cache
def has_ample_shared_memory() -> bool:
    """An A100, H100 or B200 has 164 KB or more for a program. Other cards have 99 KB at most."""
    return triton.knobs.runtime.interpret or _architecture() in (80, 90, 100, 103)


@cache
def early_start() -> dict[str, bool]:
    """From Hopper on, a kernel may be launched while the one before it still runs, which hides the launch."""
    if triton.knobs.runtime.interpret or _architecture() < 90:
        return {"EARLY": False}
    return {"EARLY": True, "launch_pdl": True}


@triton.jit
def wait_for_inputs(EARLY: tl.constexpr) -> None:
    """Every program calls this before it touches memory."""
    if EARLY:
        gdc_wait()
        gdc_launch_dependents()


@triton.jit
def fetch_early(at: Pointer, count: Value) -> None:
    """Starts `count` numbers on their way into the L2 cache. They must begin and end at multiples of 16 bytes."""
    tl.inline_asm_elementwise(
        """{ .reg .pred first; .reg .u32 thread; mov.u32 thread, %tid.x; mov.u32 $0, 0;
        setp.eq.u32 first, thread, 0; setp.gt.and.s32 first, $2, 0, first;
        @first cp.async.bulk.prefetch.L2.global [$1], $2; }""",
        "=r,l,r",
        [at, count * (at.dtype.element_ty.primitive_bitwidth // 8)],
        tl.int32,
        is_pure=False,
        pack=1,
    )
