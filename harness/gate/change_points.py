"""Where a series steps to a new level and stays there."""

import math
from itertools import pairwise

import numpy as np
from scipy.ndimage import median_filter

_SHORTEST, _LONGEST_SPIKE = 2, 2  # commits: in a level, and in an excursion that is taken for outliers


def change_points(values: np.ndarray, least_ratio: float) -> list[tuple[int, float]]:
    """The first index of each new level of positive `values`, with its ratio to the level before.

    Binary segmentation on logarithms. The noise is read off neighbouring differences, which steps hardly touch.
    """
    if least_ratio == 1:  # a count, which has no noise
        moved = np.flatnonzero(np.diff(values)).tolist()
        return [(index + 1, float(values[index + 1] / values[index])) for index in moved if values[index]]
    if len(values) < 2 * _SHORTEST:
        return []
    logs = np.log(np.maximum(values, max(values.max() / 1000, 1e-300)))  # a score can be zero
    # The upper quartile, since in a short series the median is too often small by chance.
    noise = max(float(np.quantile(np.abs(np.diff(logs)), 0.75, method="lower")) / 1.63, 1e-9)
    local = median_filter(logs, size=2 * _LONGEST_SPIKE + 1, mode="nearest")
    calm = logs.clip(local - 2 * noise, local + 2 * noise)
    bar = noise * (math.sqrt(2 * math.log(len(logs))) + 1.5 + 10 / len(logs))
    cuts = [0, *_cuts(calm, bar), len(logs)]
    while len(cuts) > 2:  # the least credible step goes first, since its neighbours' sizes depend on it
        _settle(cuts, logs)
        steps = np.diff([np.median(logs[start:stop]) for start, stop in pairwise(cuts)])
        brief = np.diff(cuts) < _SHORTEST
        beside_brief = brief[:-1] | brief[1:]
        doubtful = beside_brief if beside_brief.any() else np.abs(steps) <= math.log(least_ratio) + 1e-12
        if not doubtful.any():
            return list(zip(cuts[1:-1], np.exp(steps).tolist(), strict=True))
        del cuts[1 + int(np.where(doubtful, np.abs(steps), np.inf).argmin())]
    return []


def _cuts(logs: np.ndarray, bar: float) -> list[int]:
    cuts, stretches = [], [(0, len(logs))]
    while stretches:
        start, stop = stretches.pop()
        count = stop - start
        before = np.arange(1, count)
        sums = np.cumsum(logs[start:stop] - logs[start:stop].mean())[:-1]
        strengths = np.abs(sums) * np.sqrt(count / (before * (count - before)))
        if strengths.max(initial=0) > bar:
            cuts.append(start + int(before[strengths.argmax()]))
            stretches += [(start, cuts[-1]), (cuts[-1], stop)]
    return sorted(cuts)


def _settle(cuts: list[int], logs: np.ndarray) -> None:
    """Moves each cut, if the points beside it are nearer to the other level. Smoothing can shift a step."""
    for index in range(1, len(cuts) - 1):
        start, cut, stop = cuts[index - 1 : index + 2]
        old, new = np.median(logs[start:cut]), np.median(logs[cut:stop])
        nearer_new = np.abs(logs - new) < np.abs(logs - old)
        while cut + 1 < stop and not nearer_new[cut]:
            cut += 1
        while cut - 1 > start and nearer_new[cut - 1]:
            cut -= 1
        cuts[index] = cut
