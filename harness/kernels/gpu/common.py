"""What all kernels share."""

from functools import cache
from typing import TypeAlias

import triton
import triton.language as tl

Pointer: TypeAlias = tl.tensor  # or `None`, in which case the code that uses it is left out
Value: TypeAlias = tl.tensor  # a number, or a tile of them


@cache
def has_ample_shared_memory() -> bool:
    """An A100, H100 or B200 has 164 KB or more for a program. Other cards have 99 KB at most."""
    return triton.knobs.runtime.interpret or triton.runtime.driver.active.get_current_target().arch in (
        80,
        90,
        100,
        103,
    )
