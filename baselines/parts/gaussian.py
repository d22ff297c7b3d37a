"""A one-hot token in Gaussian noise: how often its largest coordinate is still the token's own."""

from functools import cache

import numpy as np
import torch
from scipy import special
from torch import Tensor, nn

_KNOTS = 1024


@cache
def _ratios_by_level(vocab_size: int) -> np.ndarray:
    ratios, noise = np.linspace(0, 10, 501), np.linspace(-8, 8, 801)
    density = np.exp(-(noise**2) / 2)
    wins = np.exp((vocab_size - 1) * special.log_ndtr(ratios[:, None] + noise)) @ (density / density.sum())
    levels = (vocab_size * wins - 1) / (vocab_size - 1)
    return np.interp(np.linspace(0, 1 - 1e-4, _KNOTS + 1), levels, ratios)


class SignalRatio(nn.Module):
    """The ratio of signal to noise at which the largest coordinate is the token with the chance that uniform-state
    diffusion gives it at signal level alpha."""

    knots: Tensor

    def __init__(self, vocab_size: int) -> None:
        super().__init__()
        self.register_buffer("knots", torch.tensor(_ratios_by_level(vocab_size), dtype=torch.float32), persistent=False)

    def forward(self, alpha: Tensor) -> Tensor:
        knot = alpha.float() * _KNOTS
        below = knot.long().clamp(max=_KNOTS - 1)
        return torch.lerp(self.knots[below], self.knots[below + 1], knot - below)
