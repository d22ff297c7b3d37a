"""95% intervals: for a score over samples, for a success rate, and for the median of a few timings."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import scipy  # which loads each part on first use, so that a start does not wait for scipy.stats

from harness.metrics.score import Score

CONFIDENCE = 0.95
TAIL = (1 - CONFIDENCE) / 2
RESAMPLES = 1000
SEED = 12345
DRAWS_IN_MEMORY = 2**18

Statistic = Callable[[np.ndarray], np.ndarray]


def bootstrap(rows: np.ndarray, statistic: Statistic, signature: str) -> Score:
    """A score with its seeded percentile bootstrap interval.

    `rows` holds the sufficient statistics of each sample, `[samples, columns]`. `statistic` maps sums of rows,
    `[resamples, columns]`, to scores, `[resamples]`, with NaN where a score is undefined.
    """
    signature = f"{signature}|interval:bootstrap|resamples:{RESAMPLES}|seed:{SEED}"
    if len(rows) == 0:
        return Score(None, signature=signature)
    rows = np.asarray(rows, dtype=np.float64)
    value = float(statistic(rows.sum(axis=0, keepdims=True))[0])
    if np.isnan(value):
        return Score(None, signature=signature)
    if len(rows) == 1:
        return Score(value, signature=signature)
    resamples = statistic(_resampled_sums(rows))
    low, high = np.nanquantile(resamples, [TAIL, 1 - TAIL])
    return Score(value, min(float(low), value), max(float(high), value), signature, resamples)


def pooled(scores: Sequence[Score]) -> Score:
    """The mean of one score under several seeds, on the same inputs.

    An input's outputs are resampled together, so seeds narrow the interval only as far as their outputs differ.
    """
    if len(scores) == 1:
        return scores[0]
    signature = f"{scores[0].signature}|seeds:{len(scores)}"
    value, low, high = np.array([(each.value, each.low, each.high) for each in scores], dtype=float).mean(0).tolist()
    if np.isnan(low + high):
        return Score(None if np.isnan(value) else value, signature=signature)
    if any(each.resamples is None for each in scores):
        return Score(value, low, high, signature)
    resamples = np.array([each.resamples for each in scores])
    alone = np.nanstd(resamples, axis=1).mean()
    narrowing = float(np.nanstd(resamples.mean(0)) / alone) if alone > 1e-9 else 1.0
    low, high = (value + narrowing * (end - value) for end in (low, high))
    return Score(value, low, high, signature, resamples.mean(0))


def pooled_columns(by_seed: Sequence[dict[str, Score]]) -> dict[str, Score]:
    return {column: pooled([scores[column] for scores in by_seed]) for column in by_seed[0]}


def ratio(sums: np.ndarray) -> np.ndarray:
    """The statistic for rows of `(numerator, denominator)`."""
    return np.divide(sums[:, 0], sums[:, 1], out=np.full(len(sums), np.nan), where=sums[:, 1] > 0)


def bootstrap_mean(values: Sequence[float] | np.ndarray, signature: str) -> Score:
    return bootstrap(np.column_stack([values, np.ones(len(values))]), ratio, signature)


def success_rate(successes: int, specs: int, signature: str) -> Score:
    """A percentage with Wilson's interval. A bootstrap would claim certainty at 0% and 100%."""
    signature = f"{signature}|interval:wilson"
    if specs == 0:
        return Score(None, signature=signature)
    low, high = scipy.stats.binomtest(successes, specs).proportion_ci(CONFIDENCE, method="wilson")
    return Score(100 * successes / specs, 100 * float(low), 100 * float(high), signature)


def paired_success_rate(hits: Sequence[bool], signature: str) -> Score:
    """With resamples too, so that two cells are compared input by input."""
    resamples = bootstrap_mean(100 * np.array(hits, dtype=int), "").resamples
    return replace(success_rate(sum(hits), len(hits), signature), resamples=resamples)


def median_interval(seconds: Sequence[float] | np.ndarray) -> Score:
    """The median of positive timings, with an interval that holds its coverage from three repeats up."""
    ordered = np.sort(np.asarray(seconds, dtype=np.float64))
    count = len(ordered)
    if count == 0:
        return Score(None)
    median = float(np.median(ordered))
    signature = f"median|repeats:{count}"
    if count == 1:
        return Score(median, signature=signature)
    # Below six repeats even the full range misses the true median more than 5% of the time.
    if 0.5**count > TAIL:
        return Score(median, *_widened_range(ordered), f"{signature}|interval:log-t")
    return Score(median, *_order_statistic_interval(ordered), f"{signature}|interval:order-statistics")


def _resampled_sums(rows: np.ndarray) -> np.ndarray:
    """Column sums of each resample, `[resamples, columns]`."""
    rng = np.random.default_rng(SEED)
    count = len(rows)
    step = max(1, DRAWS_IN_MEMORY // count)
    sums = []
    for done in range(0, RESAMPLES, step):
        draws = rng.integers(count, size=(min(step, RESAMPLES - done), count))
        times_drawn = np.array([np.bincount(each, minlength=count) for each in draws], dtype=np.float64)
        sums.append(times_drawn @ rows)
    return np.concatenate(sums)


def _widened_range(ordered: np.ndarray) -> tuple[float, float]:
    """Student's interval on log times, stretched to hold every repeat, which guards it against skew."""
    logs = np.log(ordered)
    margin = scipy.special.stdtrit(len(logs) - 1, 1 - TAIL) * logs.std(ddof=1) / np.sqrt(len(logs))
    low, high = np.exp(logs.mean() - margin), np.exp(logs.mean() + margin)
    return float(min(low, ordered[0])), float(max(high, ordered[-1]))


def _order_statistic_interval(ordered: np.ndarray) -> tuple[float, float]:
    """The sign test's interval, interpolated between neighbouring ranks as Hettmansperger and Sheather do."""
    count = len(ordered)
    # misses[i]: the chance that ordered[i] lies above the true median
    misses = scipy.special.bdtr(np.arange(count), count, 0.5)
    rank = int((misses <= TAIL).sum())
    spare = (TAIL - misses[rank - 1]) / (misses[rank] - misses[rank - 1])
    inward = (count - rank) * spare / (rank + (count - 2 * rank) * spare)
    low = ordered[rank - 1] + inward * (ordered[rank] - ordered[rank - 1])
    high = ordered[-rank] - inward * (ordered[-rank] - ordered[-rank - 1])
    return float(low), float(high)
