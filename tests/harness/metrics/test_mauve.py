import math

import numpy as np
import pytest
import torch
from judges import EOS, as_texts, random_rows, save_judge
from scipy.integrate import quad

from harness.metrics.mauve import cluster_counts, embed, frontier_area, mauve
from harness.metrics.scoring import score_files


@pytest.fixture(scope="module")
def judge(tmp_path_factory):
    return save_judge(tmp_path_factory.mktemp("judge"), "gpt2")


def test_the_area_has_its_closed_forms():
    assert frontier_area(np.array([3, 0, 5]), np.array([6, 0, 10])) == pytest.approx(1)
    # Apart, the curve is ((1 - t)^5, t^5). Where Q is half of P, it is ((1 - t/2)^5, (t(2 - t))^2.5).
    assert frontier_area(np.array([1, 0]), np.array([0, 1])) == pytest.approx(1 / 252, abs=2e-4)
    area = quad(lambda t: 2.5 * (1 - t / 2) ** 4 * (t * (2 - t)) ** 2.5, 0, 1)[0] + 0.5**5
    for sides in ([1, 1], [1, 0]), ([1, 0], [1, 1]):
        assert frontier_area(*map(np.array, sides)) == pytest.approx(area, abs=1e-3)


def test_clusters_follow_directions_and_not_lengths():
    rng = np.random.default_rng(0)

    def side(counts):
        points = np.repeat(np.eye(8)[:3], counts, axis=0) + 0.01 * rng.normal(size=(sum(counts), 8))
        return points * rng.uniform(1, 100, (len(points), 1))

    found = cluster_counts(side([20, 10, 0]), side([5, 15, 30]))
    assert sorted(zip(*found, strict=True)) == [(0, 30), (10, 15), (20, 5)]


def test_a_text_is_its_last_hidden_state(judge):
    rows = random_rows([3, 0, 40, 9])
    with torch.no_grad():
        alone = [judge[1](torch.tensor([row[:16] or [EOS]]), output_hidden_states=True) for row in rows]
    expected = np.stack([each.hidden_states[-1][0, -1] for each in alone])
    np.testing.assert_allclose(embed(as_texts(rows), judge[0]), expected, atol=1e-4)


def test_the_score_falls_as_outputs_collapse(judge, tmp_path):
    texts = as_texts(random_rows([8] * 400))
    real, alike = texts[:200], texts[200:]
    scores = [mauve(alike[: 200 - copies] + alike[:1] * copies, real, judge[0])["mauve"] for copies in (0, 100, 200)]
    assert scores[0].value > 0.85 and scores[1].high < scores[0].low and scores[2].value < 0.05
    assert all(each.low <= each.value <= each.high for each in scores)
    assert math.isclose(mauve(real, real, judge[0])["mauve"].value, 1)
    assert math.isclose(mauve(["a"] * 4, ["a"] * 4, judge[0])["mauve"].value, 1)
    for name, own in ("real", real), ("alike", alike):
        (tmp_path / name).write_text("\n".join(own))
    assert score_files("mauve", tmp_path / "alike", [tmp_path / "real"], judge[0])["mauve"] == scores[0].value
