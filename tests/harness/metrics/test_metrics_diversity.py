import math

import pytest

from harness.metrics.diversity import collapse_warning, diversity, duplication, entropy, repetition
from harness.metrics.score import Score


def test_entropy_is_a_mean_over_samples_with_empty_ones_counted():
    score = entropy([[1, 2, 3, 4], [7, 7, 8, 8], [5, 5, 5], []])["entropy"]
    assert score.value == pytest.approx((math.log(4) + math.log(2)) / 4)


def test_repetition_counts_repeats_within_a_sample_only():
    assert repetition([[1, 2, 3, 4, 5], [1, 2, 3, 4, 5]])["repetition"].value == 0
    assert repetition([[1, 2, 1, 2, 1, 2, 1, 2], [1, 2, 3, 4], []])["repetition"].value == pytest.approx(100 * 3 / 6)


def test_samples_without_a_4_gram_have_no_repetition():
    assert repetition([[], [1, 2, 3]])["repetition"].value is None


@pytest.mark.parametrize(
    ("real", "sound", "collapsed"),
    [
        # Published entropies. Sound: NCM, DUO, MDLM and FLM at full steps. Collapsed: distilled DUO at 1 and 4 steps.
        pytest.param(4.31, [4.31, 4.30, 4.32, 4.29], [3.14, 3.94], id="lm1b"),
        pytest.param(5.44, [5.42, 5.55, 5.65, 5.33], [2.80, 4.82], id="openwebtext"),
    ],
)
def test_collapse_warning_on_published_samplers(real, sound, collapsed):
    for value in sound + collapsed:
        warning = collapse_warning({"entropy": Score(value)}, {"entropy": Score(real)})
        assert (warning is not None) == (value in collapsed)


def test_repetition_alone_raises_the_warning():
    real = {"entropy": Score(4.3), "repetition": Score(1.0)}
    assert "repetition 12.00" in collapse_warning(real | {"repetition": Score(12.0)}, real)
    assert collapse_warning(real | {"repetition": Score(3.0)}, real) is None
    assert collapse_warning(real, {}) is None


def test_duplication_counts_the_8_grams_of_earlier_samples():
    ten, other = list(range(10)), list(range(20, 30))
    assert duplication([ten] * 8)["duplication"].value == pytest.approx(100 * 7 / 8)
    assert duplication([ten, [*ten[:9], 77], other])["duplication"].value == pytest.approx(100 * 2 / 9)
    assert duplication([[1, 2], [], [1, 2], [1, 3], []])["duplication"].value == pytest.approx(100 / 3)
    assert duplication([[1, 2] * 20, other])["duplication"].value == 0
    assert duplication([[], []])["duplication"].value is duplication([])["duplication"].value is None


def test_samples_that_are_nearly_alike_raise_the_warning():
    real = diversity([list(range(start, start + 30)) for start in range(0, 240, 30)])
    alike = diversity([[*range(15), 100 + number, *range(16, 30)] for number in range(8)])
    assert alike["entropy"].value == real["entropy"].value
    assert "duplication" in collapse_warning(alike, real) and "duplication" in collapse_warning(alike, {})
    assert collapse_warning(real, real) is collapse_warning(real, {}) is collapse_warning(alike, alike) is None


def test_empty_outputs_raise_the_warning():
    assert collapse_warning(entropy([[], []]) | repetition([[], []]), {"entropy": Score(4.3), "repetition": Score(1.0)})
