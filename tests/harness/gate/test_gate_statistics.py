"""Seeded simulations of the gate's statistics, on timings with drift and outliers."""

import numpy as np
import pytest

from harness.gate.change_points import change_points
from harness.gate.statistics import Ratio, between_runs, interleaved, verdict


def timings(rng, count, noise=0.04):
    """One in twenty is disturbed, by up to three times."""
    return rng.lognormal(0, noise, count) * np.where(rng.random(count) < 0.05, rng.uniform(1.2, 3, count), 1)


def stored_verdicts(slowdown, drift, repeats=10, noise=0.04):
    rng, words = np.random.default_rng(0), []
    for _ in range(300):
        machine = rng.lognormal(0, drift)
        reference = machine ** rng.uniform(0.8, 1.3) * rng.lognormal(0, 0.01)  # it follows the machine, but loosely
        new = slowdown * machine * timings(rng, repeats, noise)
        words.append(verdict(between_runs(timings(rng, repeats, noise), new, reference, 0.05), 0.05))
    return {word: words.count(word) / len(words) for word in ("regressed", "improved", "unchanged", "inconclusive")}


@pytest.mark.parametrize("repeats", [3, 5, 10])
def test_drift_between_stored_runs_is_no_regression(repeats):
    found = stored_verdicts(1.0, drift=0.15, repeats=repeats)
    assert found["regressed"] + found["improved"] <= 0.05
    assert found["inconclusive"] > 0.6


def test_stored_runs_show_a_large_slowdown_and_a_quiet_machine_shows_none():
    assert stored_verdicts(1.3, drift=0.05)["regressed"] >= 0.9
    assert stored_verdicts(1.0, drift=0.005, noise=0.01)["unchanged"] >= 0.9


def rounds(rng, slowdown, count):
    """The machine wanders from round to round, and a little within each pair."""
    machine = np.exp(np.cumsum(rng.normal(0, 0.02, 2 * count))).reshape(count, 2)
    first, second = rng.permuted(machine, axis=1).T
    return slowdown * second * timings(rng, count) / (first * timings(rng, count))


def first_clear_verdict(ratios):
    words = (verdict(interleaved(ratios[:count], 0.05), 0.05) for count in range(1, len(ratios) + 1))
    return next((word for word in words if word != "inconclusive"), "inconclusive")


def test_the_interleaved_interval_holds_however_often_it_is_looked_at():
    rng, misses = np.random.default_rng(1), 0
    for _ in range(200):
        ratios = rounds(rng, 1.0, 100)
        misses += any(not each.low <= 1 <= each.high for each in (interleaved(ratios[:n], 0.05) for n in range(1, 101)))
    assert 0 < misses <= 10


@pytest.mark.parametrize(("slowdown", "word"), [(1.0, "unchanged"), (1.1, "regressed"), (0.9, "improved")])
def test_interleaved_rounds_reach_the_right_verdict(slowdown, word):
    rng = np.random.default_rng(2)
    assert [first_clear_verdict(rounds(rng, slowdown, 200)) for _ in range(100)].count(word) >= 96


@pytest.mark.parametrize(
    ("ratio", "word"),
    [((1.03, 1.029, 1.031), "unchanged"), ((1.5, 0.9, 2.0), "inconclusive"), ((1.06, 1.04, 1.08), "regressed")],
)
def test_a_regression_needs_both_size_and_significance(ratio, word):
    assert verdict(Ratio(*ratio), 0.05) == word


def test_a_step_is_found_where_it_is_and_noise_is_not():
    rng, exact, false = np.random.default_rng(3), 0, 0
    for _ in range(200):
        series, step = timings(rng, 200, 0.03), int(rng.integers(5, 195))
        false += bool(change_points(series, 1.05))
        series[step:] *= 1.2
        exact += [index for index, _ in change_points(series, 1.05)] == [step]
    assert false <= 10 and exact >= 170


@pytest.mark.parametrize(
    ("series", "steps"),
    [
        ([1] * 10 + [7, 7], [(10, 7)]),
        ([1, 1] + [7] * 6, [(2, 7)]),
        ([1] * 5 + [3, 3] + [6] * 5, [(5, 3), (7, 2)]),
        ([1] * 10 + [7], []),
        ([1] * 8 + [7, 1, 7], []),
        ([1] * 8 + [7, 7, 1], []),
        ([1] * 5 + [7, 7] + [1] * 5, []),
    ],
)
def test_a_step_near_an_end_is_put_at_its_own_commit(series, steps):
    assert change_points(np.array(series, float), 1.05) == [(index, pytest.approx(ratio)) for index, ratio in steps]


def test_a_gross_slowdown_is_not_hidden_by_noisy_repeats():
    assert verdict(between_runs([1.0, 1.6], [14.8, 23.0], 1.0, 0.01), 0.05) == "regressed"
    assert verdict(interleaved([5.0, 4.0], 0.05), 0.05) == "regressed"
    assert verdict(interleaved([1.3], 0.05), 0.05) == verdict(interleaved([2.5], 0.05), 1.0) == "inconclusive"


def test_any_change_in_a_count_is_a_change_point():
    assert change_points(np.array([5.0] * 6 + [6.0] * 3 + [5.0] * 4), 1.0) == [
        (6, pytest.approx(1.2)),
        (9, pytest.approx(5 / 6)),
    ]
    assert change_points(np.array([5.0] * 9), 1.0) == []
