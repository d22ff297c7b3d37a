"""Ratios of time with intervals that allow for drift, outliers and repeated looking, and the verdict on a ratio."""

import math
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy  # which loads each part on first use, so that a start does not wait for scipy.stats

REGRESSED, IMPROVED, UNCHANGED, INCONCLUSIVE = "regressed", "improved", "unchanged", "inconclusive"
_TRIM, _TRIM_FROM = 0.2, 8  # fewer repeats have none to spare


class Ratio(NamedTuple):
    """New over base. The interval is unbounded where there is too little to go on."""

    value: float
    low: float = 0.0
    high: float = math.inf
    drift: float = 1.0  # how much of it the machine may explain


def verdict(ratio: Ratio, threshold: float) -> str:
    """For a cost. The interval must clear half the threshold: two processes can differ that much for no reason."""
    limit, half = 1 + threshold, 1 + threshold / 2
    if (ratio.value > limit and ratio.low > half) or is_gross(ratio, threshold):
        return REGRESSED
    if ratio.value < 1 / limit and ratio.high < 1 / half:
        return IMPROVED
    return UNCHANGED if ratio.low >= 1 / limit and ratio.high <= limit else INCONCLUSIVE


def is_gross(ratio: Ratio, threshold: float) -> bool:
    """A doubling, and twice the threshold. It needs no interval, because a slow sampler leaves no time for one."""
    return ratio.value / max(ratio.drift, 1) >= 1 + max(1, 2 * threshold)


def between_runs(base: Sequence[float], new: Sequence[float], drift: float, level: float) -> Ratio:
    """Yuen's interval on log times, stretched over both readings of `drift`, the calibration's own ratio.

    The machine may have slowed the sampler as it did the calibration, or not at all, and no run can say which.
    """
    ratio = float(np.median(new) / np.median(base))
    if min(len(base), len(new)) < 2:
        return Ratio(ratio, drift=drift)
    trim = _TRIM * (min(len(base), len(new)) >= _TRIM_FROM)
    with warnings.catch_warnings(action="ignore"):  # of repeats that are all alike
        test = scipy.stats.ttest_ind(np.log(new), np.log(base), equal_var=False, trim=trim)
        low, high = np.nan_to_num(np.exp(test.confidence_interval(1 - level)), nan=ratio, posinf=math.inf)
    return Ratio(ratio, min(low, ratio) / max(drift, 1), max(high, ratio) / min(drift, 1), drift)


def interleaved(ratios: Sequence[float], level: float) -> Ratio:
    """The median of each round's ratio, in an interval that holds at every round at once with chance 1 - `level`.

    A value is ruled out once a bet that ratios fall on one side of it, mixed over all odds by Jeffreys' prior, has
    multiplied its stake by 1 / `level`. By Ville's inequality the true median is ever ruled out that rarely.
    """
    ordered, count = np.sort(ratios), len(ratios)
    below = np.arange((count + 1) // 2)
    log_wealth = scipy.special.betaln(below + 0.5, count - below + 0.5) - math.log(math.pi) + count * math.log(2)
    ruled_out = int((log_wealth >= -math.log(level)).sum())
    ends = (float(ordered[ruled_out - 1]), float(ordered[-ruled_out])) if ruled_out else ()
    return Ratio(float(np.median(ordered)), *ends)
