import tracemalloc

import numpy as np
import pytest
from scipy import stats

from harness.metrics import intervals
from harness.metrics.intervals import bootstrap, bootstrap_mean, median_interval, ratio, success_rate

# Distributions of the seconds that one repeat takes.
NOISE = {
    "normal": stats.norm(1, 0.05),
    "lognormal": stats.lognorm(0.5),
    "exponential": stats.expon(1, 0.1),
    "heavy tail": stats.lognorm(1, 1, 0.05),
}


def coverage(noise, repeats, runs):
    timings = noise.rvs((runs, repeats), random_state=np.random.default_rng(repeats))
    median = noise.median()
    return np.mean([score.low <= median <= score.high for score in map(median_interval, timings)])


@pytest.mark.parametrize("repeats", range(3, 11))
@pytest.mark.parametrize("noise", NOISE)
def test_median_interval_covers_the_true_median_under_skewed_noise(noise, repeats):
    assert 0.92 <= coverage(NOISE[noise], repeats, 2000) <= 0.97


@pytest.mark.parametrize("seconds", [[1e-4, 30], [2, 2, 2], [1, 1, 1, 1, 90], [1] * 9 + [90], range(1, 200)])
def test_median_interval_is_positive_and_holds_the_median(seconds):
    score = median_interval(list(seconds))
    assert score.value == np.median(seconds)
    assert 0 < score.low <= score.value <= score.high


def test_one_repeat_or_sample_has_no_interval():
    for score in median_interval([2.0]), bootstrap_mean([2.0], ""):
        assert (score.value, score.low, score.high) == (2.0, None, None)


def test_bootstrap_agrees_with_scipy_and_is_seeded():
    values = np.random.default_rng(0).exponential(size=400)
    expected = stats.bootstrap((values,), np.mean, method="percentile", rng=0).confidence_interval
    score = bootstrap_mean(values, "")
    assert score.value == pytest.approx(values.mean())
    assert (score.low, score.high) == pytest.approx(expected, abs=0.015)
    assert score == bootstrap_mean(values, "")


def test_bootstrap_skips_resamples_without_a_score():
    score = bootstrap(np.array([[0, 0], [3, 2]]), ratio, "")
    assert (score.value, score.low, score.high) == (1.5, 1.5, 1.5)
    assert bootstrap(np.zeros((2, 2)), ratio, "").value is None


def test_bootstrap_never_holds_all_resamples(monkeypatch):
    monkeypatch.setattr(intervals, "RESAMPLES", 40)
    values = np.ones(500_000)
    tracemalloc.start()
    bootstrap_mean(values, "")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10 * values.nbytes


def test_success_rate_stays_uncertain_at_the_extremes():
    none, every = success_rate(0, 100, ""), success_rate(100, 100, "")
    assert (none.value, none.low, none.high) == pytest.approx((0, 0, 3.699), abs=1e-3)
    assert (every.value, every.low, every.high) == pytest.approx((100, 96.301, 100), abs=1e-3)
