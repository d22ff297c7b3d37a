"""True tokens that NCM's last level is shown in training, as practice for revisions. The paper has no such thing."""

from typing import NamedTuple

import torch
from torch import Tensor

from harness.train import parallel


class Draft(NamedTuple):
    embedded: Tensor  # [batch, length, width], the true tokens as the encoder gives them
    shown: Tensor  # [batch, length]

    def over(self, latent: Tensor) -> Tensor:
        return torch.where(self.shown[..., None], self.embedded.to(latent.dtype), latent)


def training_draft(embedded: Tensor, share: float) -> Draft:
    """A `share` of the rows show their tokens, each at a rate of its own."""
    rows, length, _ = embedded.shape
    has_draft, rate = parallel.uniform(rows, 2, 1, device=embedded.device).unbind(1)
    return Draft(embedded, parallel.uniform(rows, length, device=embedded.device) < rate * (has_draft < share))
