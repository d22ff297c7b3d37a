import numpy as np
import pytest
import torch
from toy import assert_drawn_from, seeded

from harness.kernels.categorical import Shaping, draw, likeliest, probabilities

SIZES = [2, 128, 129, 1000, 50_304]  # on both sides of the chunked search


def uniforms(count):
    return torch.rand(count, dtype=torch.float64, generator=seeded())


@pytest.mark.parametrize("size", SIZES)
def test_a_draw_inverts_the_distribution_function(size):
    # Whole weights add up exactly, so no rounding can excuse a difference.
    weights = torch.randint(1, 1000, (size,), generator=seeded()).float()
    ends, uniform = np.cumsum(weights.double().numpy()), uniforms(100)
    expected = np.searchsorted(ends, uniform.numpy() * ends[-1], side="right")
    assert draw(weights.expand(100, -1), uniform).tolist() == expected.tolist()


@pytest.mark.parametrize("size", [5, 300])
def test_draws_have_the_frequencies_of_their_weights(size):
    logits = 2 * torch.randn(size, generator=seeded(1))
    drawn = draw(logits.exp().expand(30_000, -1), uniforms(30_000))
    assert_drawn_from(drawn[:, None], logits.softmax(0), size, rivals=[(logits / 0.9).softmax(0)])


@pytest.mark.parametrize("size", [100, 50_304])
def test_every_token_of_a_tiny_tail_keeps_its_own_interval(size):
    """Each has a chance of 1e-12, far below the 6e-8 that float32 noise can resolve."""
    logits = torch.full((size,), np.log(1e-12))
    logits[0] = 0
    weights = probabilities(logits, Shaping())
    ends = weights.double().cumsum(0)
    # The first chunk is left out: its sum in float32 is its leading token's, to a relative 1e-10.
    tokens = torch.linspace(1 if size <= 128 else 128, size - 1, 50).long()
    tail = (size - tokens.double() - 0.5) * weights[1].double() / ends[-1]
    assert draw(weights.expand(50, -1), 1 - tail).tolist() == tokens.tolist()


@pytest.mark.parametrize("size", SIZES[1:])
def test_extreme_noise_never_draws_an_impossible_token(size):
    weights = torch.zeros(size)
    weights[[3, size - 5]] = torch.tensor([0.3, 0.7])
    uniform = torch.tensor([0, 2.0**-60, 0.2999, 0.3001, 1 - 2.0**-53, 1], dtype=torch.float64)
    assert draw(weights.expand(6, -1), uniform).tolist() == [3] * 3 + [size - 5] * 3


@pytest.mark.parametrize(
    "shaping", [(0.7, 0, 1.0), (1.0, 5, 1.0), (1.0, 500, 1.0), (1.0, 0, 0.9), (1.0, 0, 0.01), (1.6, 20, 0.6)]
)
def test_shaping_equals_the_warpers_of_transformers(shaping):
    from transformers.generation import logits_process as theirs

    temperature, top_k, top_p = shaping
    logits = expected = 2 * torch.randn(64, 200, generator=seeded())
    warpers = theirs.TemperatureLogitsWarper(temperature), theirs.TopKLogitsWarper(top_k or 200)
    for warper in (*warpers, theirs.TopPLogitsWarper(top_p)):
        expected = warper(None, expected)
    ours = probabilities(logits, Shaping(*shaping))
    assert torch.equal(ours > 0, expected.isfinite())
    torch.testing.assert_close(ours, expected.softmax(-1))


def test_bfloat16_logits_give_a_float32_distribution():
    logits = torch.randn(4, 1000, generator=seeded()).bfloat16()
    torch.testing.assert_close(probabilities(logits, Shaping(0.7)), (logits.double() / 0.7).softmax(-1).float())


@pytest.mark.parametrize("choices", [5, 128, 129, 1000])
def test_the_likeliest_choice_is_the_first_of_the_largest(choices):
    logits = -torch.randint(1, 60, (300, choices), generator=torch.Generator().manual_seed(0)).float()
    assert likeliest(logits).tolist() == logits.numpy().argmax(-1).tolist()
