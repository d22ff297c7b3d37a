"""Tokens that NCM's last level is shown while it predicts the others. The paper has no such thing."""

from typing import NamedTuple

import torch
from torch import Tensor

from harness.train import parallel


class Draft(NamedTuple):
    tokens: Tensor  # [batch, length]
    shown: Tensor  # [batch, length]


def training_draft(targets: Tensor, share: float) -> Draft:
    """A `share` of the rows show their true tokens, each at a rate of its own."""
    has_draft, rate = parallel.uniform(len(targets), 2, 1, device=targets.device).unbind(1)
    return Draft(targets, parallel.uniform(*targets.shape, device=targets.device) < rate * (has_draft < share))


def with_surest(draft: Draft | None, logits: Tensor, rounds_left: int) -> Draft:
    """Shows the surest of the hidden tokens too: enough to finish in the rounds left, this one included."""
    confidence, likeliest = logits.log_softmax(-1, dtype=torch.float32).max(-1)
    tokens, shown = draft or (likeliest, torch.zeros_like(likeliest, dtype=torch.bool))
    ranks = confidence.masked_fill(shown, -torch.inf).argsort(dim=1, descending=True, stable=True).argsort(dim=1)
    within_quota = ranks * rounds_left < (~shown).sum(1, keepdim=True)
    return Draft(torch.where(shown, tokens, likeliest), shown | within_quota)
