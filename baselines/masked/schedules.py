"""How much each step of a block does, where that is known before sampling."""

from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch

from baselines.masked.settings import RemaskSchedule

_DREAM_LAST_TIME = 1e-3
# ReMDM's loop holds the share of signal at this level, between these times.
_LOOP_SIGNAL, _LOOP_START, _LOOP_END = 0.9, 0.55, 0.05


@cache
def dream_counts(masks: int, steps: int, done: int) -> list[int]:
    """The masks that each step after the first `done` commits. Some commit none.

    The arithmetic is in float32, as Dream's is, since rounding decides where a product is nearly whole.
    """
    counts, times = [], torch.linspace(1, _DREAM_LAST_TIME, steps + 1, device="cpu").numpy()
    for now, following in pairwise(times[done:-1]):
        counts.append(int(np.float32(masks) * (np.float32(1) - following / now)))
        masks -= counts[-1]
    return [*counts, masks]


class Remasking(NamedTuple):
    """One step of ReMDM."""

    remasks: float  # the chance that a visible token becomes a mask
    reveals: float  # the chance that a mask becomes a token


def remasking_steps(steps: int, eta: float, schedule: RemaskSchedule) -> list[Remasking]:
    """Time runs to exactly 0, so the last step leaves no mask."""
    times = np.arange(steps, -1, -1) / steps
    signal = 1 - times
    if schedule == "loop":
        signal = np.interp(times, [0, _LOOP_END, _LOOP_START, 1], [1, _LOOP_SIGNAL, _LOOP_SIGNAL, 0])
    planned = []
    for time, (now, following) in zip(times[:-1], pairwise(signal.tolist()), strict=True):
        most = min(1, (1 - following) / now) if now else 1
        remasks = min(eta, most) if schedule in ("cap", "loop") else eta * most
        if schedule == "loop" and not _LOOP_END < time <= _LOOP_START:
            remasks = 0
        made_up = 0 if schedule == "confidence" else remasks  # there, a mask's own chance of remasking is 0
        planned.append(Remasking(remasks, (following - (1 - made_up) * now) / (1 - now)))
    return planned
