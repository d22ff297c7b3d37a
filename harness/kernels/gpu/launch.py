"""What every kernel's launch shares."""

from functools import cache

import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait


@cache
def early_start() -> dict[str, bool]:
    """From Hopper on, a kernel may be launched while the one before it still runs, which hides the launch."""
    if triton.knobs.runtime.interpret or triton.runtime.driver.active.get_current_target().arch < 90:
        return {"EARLY": False}
    return {"EARLY": True, "launch_pdl": True}


@triton.jit
def wait_for_inputs(EARLY: tl.constexpr):
    """Every program calls this before it touches memory."""
    if EARLY:
        gdc_wait()
        gdc_launch_dependents()
